# shelf_runner_up for two cores, on a small network trained from scratch. It adds the YOLO-style head.
#   ablate run shelf_runner_up_small --data path/to/shelves
name: shelf_runner_up_small
data: scenes
design: ladder
base:
  input.size: 176
  model.backbone: tiny
  train: {epochs: 4, lr: 0.005}
factors:
  detector:
    retinanet: {model: {arch: retinanet, strides: [8, 16], head_convs: 1}}
    guided: {model: {arch: guided, strides: [8, 16], head_convs: 1}}
    reppoints: {model: {arch: reppoints, strides: [8, 16], head_convs: 1}}
    yolo: {model: {arch: yolo, strides: [8, 16], head_convs: 1}}
    cascade_rcnn: # at scale 4 already, since on so small a canvas scale 8 matches few objects
      trainer: two_stage
      model: {arch: cascade_rcnn, strides: [4, 8, 16], anchor_scales: 4, anchor_ratios: [0.5, 1, 2], roi_size: 5}
      loss.roi_samples: 96
    faster_rcnn:
      trainer: two_stage
      model: {arch: faster_rcnn, strides: [4, 8, 16], anchor_scales: 8, anchor_ratios: [0.5, 1, 2], roi_size: 5}
      loss.roi_samples: 96
  anchors:
    scale_8: {}
    scale_4: {model.anchor_scales: 4}
  tiling: # an epoch of tiles has four times the steps, so every level gets the same number
    none: {}
    tile_and_combine: {train.epochs: 1, input.tiles: [2, 2], predict.tiles: [2, 2]}
    train_time: {train.epochs: 1, input.tiles: [2, 2]} # the same training, run on the whole frame
  suppress.method: [nms, soft_nms]
seeds: 2
