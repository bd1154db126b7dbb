# talk_ladder for two cores: one ResNet-18 under both detectors, small images, heads from keypoints.
#   ablate run talk_ladder_small --data path/to/pose/dataset
name: talk_ladder_small
data: scenes
design: ladder
base:
  model: {backbone: resnet18, frozen_stride: 8}
  train: {epochs: 3, batch: 8, workers: 2}
factors:
  train.optimizer: [adam, sgd]
  model.arch: [ssd, retinanet]
  loss.classes: [cross_entropy, focal]
  input.size: [[96, 96], [160, 128]]
  input.resize: [stretch, keep_aspect]
  anchors:
    stock: {model.anchors: stock}
    tuned: {model.anchors: no_horizontal, model.anchor_scale: 0.6}
  input.crop: [none, visibility]
  model.heads: [none, keypoints]
  model.last_stride: [2, 1]
  model.norm: [bn, sync]
seeds: 3
metric: ap50
