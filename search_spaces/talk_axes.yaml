# The talk's axes and the shelf competition's, all at once: 32 recipes in place of 1,024.
# Made for CrowdHuman and 2 GPUs per training:
#   ablate run talk_axes --data path/to/CrowdHuman
name: talk_axes
data: scenes
design: screening
base:
  model: {backbone: resnet50, channels: 256, frozen_stride: 0}
  train: {epochs: 12, batch: 8, workers: 2} # both norms get two workers and the same batch
factors:
  optimizer:
    adam: {train.optimizer: adam, train.lr: 1e-4} # the default suits short trainings with a frozen stem
    sgd: {train.optimizer: sgd}
  model.arch: [ssd, retinanet]
  loss.classes: [cross_entropy, focal]
  input.size: [[800, 600], [1200, 800]]
  model.anchors: [stock, fitted]
  input.crop: [none, visibility]
  model.heads: [none, labels]
  model.last_stride: [2, 1]
  model.norm: [bn, sync]
  input.tiles: [[1, 1], [2, 2]]
  suppress.method: [nms, soft_nms]
seeds: 2
