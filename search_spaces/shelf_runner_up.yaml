# The SKU-110K runner-up (Kozlov 2020): its five detectors, then the steps to its final recipe, which is the last rung.
#   ablate run shelf_runner_up --data path/to/SKU110K
name: shelf_runner_up
data: scenes
design: ladder
base:
  input.size: [816, 1088]
  model: {backbone: resnet50, channels: 256, norm: frozen}
  train: {optimizer: sgd, lr: 0.005, epochs: 12, schedule: step, warmup: 500, batch: 2}
  suppress.min_score: 0.05
factors:
  detector:
    retinanet:
      model: {arch: retinanet, strides: [8, 16, 32, 64, 128], anchors: stock, head_convs: 4, head_norm: none}
    guided:
      model: {arch: guided, strides: [8, 16, 32, 64, 128], anchors: stock, head_convs: 4, head_norm: none}
    reppoints:
      model: {arch: reppoints, strides: [8, 16, 32, 64, 128], head_convs: 3}
    cascade_rcnn:
      trainer: two_stage
      model: {arch: cascade_rcnn, strides: [4, 8, 16, 32, 64], anchor_scales: 8, anchor_ratios: [0.5, 1, 2], roi_norm: false}
    faster_rcnn:
      trainer: two_stage
      model: {arch: faster_rcnn, strides: [4, 8, 16, 32, 64], anchor_scales: 8, anchor_ratios: [0.5, 1, 2], roi_norm: false}
  anchors:
    scale_8: {}
    scale_4: {model.anchor_scales: 4}
  tiling:
    none: {}
    tile_and_combine: {input.tiles: [2, 2], predict.tiles: [2, 2]}
    train_time: {input.tiles: [2, 2], predict.size: [1632, 2176]} # the same training, run on the whole frame
  suppress.method: [nms, soft_nms]
seeds: 3
