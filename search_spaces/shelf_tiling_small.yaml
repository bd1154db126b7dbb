# shelf_tiling for two cores, on a small network trained from scratch.
#   ablate run shelf_tiling_small --data path/to/shelves
name: shelf_tiling_small
data: scenes
base:
  input.size: [160, 128]
  model.backbone: tiny
  train.lr: 0.005
factors:
  tiling: # an epoch of tiles has four times the steps, so every level gets the same number
    none: {train.epochs: 8}
    tile_and_combine: {train.epochs: 2, input.tiles: [2, 2], predict.tiles: [2, 2]}
    train_time: {train.epochs: 2, input.tiles: [2, 2]} # the same training, run on the whole frame
  suppress.method: [nms, soft_nms]
seeds: 3
