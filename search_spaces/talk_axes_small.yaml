# talk_axes for two cores: a ResNet-18 on small images, with heads from keypoints.
#   ablate run talk_axes_small --data path/to/pose/dataset
name: talk_axes_small
data: scenes
design: screening
base:
  model: {backbone: resnet18, frozen_stride: 8, backbone_stride: 16, channels: 32}
  train: {batch: 4, workers: 2, fraction: 0.4} # both norms get two workers and the same batch
factors:
  train.optimizer: [adam, sgd]
  model.arch: [ssd, retinanet]
  loss.classes: [cross_entropy, focal]
  input.size: [[64, 64], [96, 96]]
  model.anchors: [stock, fitted]
  input.crop: [none, visibility]
  model.heads: [none, keypoints]
  model.last_stride: [2, 1]
  model.norm: [bn, sync]
  tiling: # an epoch of tiles has four times the steps, so both levels get the same number
    none: {train.epochs: 4}
    train_time: {train.epochs: 1, input.tiles: [2, 2]}
  suppress.method: [nms, soft_nms]
seeds: 2
metric: ap50
resources: {max_gpus: 0} # two workers would need two GPUs
