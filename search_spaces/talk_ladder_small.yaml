# talk_ladder for two cores: one ResNet-18 under both detectors, small images, heads from keypoints.
#   ablate run talk_ladder_small --data path/to/pose/dataset
name: talk_ladder_small
data: scenes
design: ladder
base:
  model: {backbone: resnet18, frozen_stride: 8, backbone_stride: 16, channels: 48}
  train: {epochs: 4, batch: 4, workers: 2}
factors:
  train.optimizer: [adam, sgd]
  model.arch: [ssd, retinanet]
  loss.classes: [cross_entropy, focal]
  input.size: [[128, 128], [192, 160]]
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
resources: {max_gpus: 0} # two workers would need two GPUs
