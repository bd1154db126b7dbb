# The ten steps of Lestsov's "Person detection in crowds" (CodeFest 2019), in the talk's order and at its scale.
# Made for CrowdHuman and 4 GPUs per training:
#   ablate run talk_ladder --data path/to/CrowdHuman
name: talk_ladder
data: scenes
design: ladder
base:
  input.target: visible # the talk found that full boxes did not work
  train: {epochs: 24, batch: 8, workers: 4, schedule: step}
  model.frozen_stride: 0
score_boxes: visible
factors:
  optimizer:
    adam: {train.optimizer: adam, train.lr: 1e-4}
    sgd: {train.optimizer: sgd, train.lr: null} # chosen to suit each detector
  detector:
    ssd: {model.arch: ssd, model.backbone: vgg16}
    retinanet:
      model: {arch: retinanet, backbone: resnet50, channels: 256, head_convs: 4, head_norm: none}
      model.strides: [8, 16, 32, 64, 128]
  loss.classes: [cross_entropy, focal]
  input.size: [[512, 512], [1200, 800]]
  input.resize: [stretch, keep_aspect]
  anchors:
    stock: {model.anchors: stock}
    tuned: {model.anchors: no_horizontal, model.anchor_scale: 0.6}
  input.crop: [none, visibility]
  model.heads: [none, labels]
  model.last_stride: [2, 1]
  model.norm: [bn, sync]
seeds: 3
metric: ap50
