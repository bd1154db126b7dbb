# The tiling comparisons of the SKU-110K runner-up (Kozlov 2020), on a one-stage detector.
#   ablate run shelf_tiling --data path/to/SKU110K
name: shelf_tiling
data: scenes
base:
  input.size: [816, 1088]
  model: {arch: atss, backbone: resnet50, channels: 256, head_convs: 4}
  train: {optimizer: sgd, lr: 0.005, epochs: 12, schedule: step, batch: 2}
factors:
  tiling:
    none: {}
    tile_and_combine: {input.tiles: [2, 2], predict.tiles: [2, 2]}
    train_time: {input.tiles: [2, 2], predict.size: [1632, 2176]} # the same training, run on the whole frame
  suppress.method: [nms, soft_nms]
seeds: 3
