# The face detector of Sun, Wu and Hoi (2018): a VGG-16 Faster R-CNN, and each of its additions in turn.
# Made for FDDB, after pre-training on WIDER FACE:
#   ablate run face_recipe --data path/to/FDDB --set metric=fddb_continuous \
#     --set 'factors.pretraining={none: {}, wider: {pretrain: {data: path/to/WIDER}}}'
name: face_recipe
data: scenes
trainer: two_stage
design: ladder
base:
  input.size: [960, 600]
  model: {backbone: vgg16, strides: [16], channels: 512, roi_width: 4096, roi_norm: false}
  model.anchor_scales: [4, 8, 16, 32]
  model.anchor_ratios: [0.5, 1, 2]
  train: {optimizer: sgd, lr: 0.001, epochs: 12, schedule: step, batch: 1, hard_score: 0.8}
  suppress.iou: 0.3
factors:
  pretraining:
    none: {}
    other_data: {pretrain: {data: scenes}}
  difficulty: # it acts on data with WIDER's attributes, and so in the pre-training
    all: {}
    filtered: {input.max_difficulty: 2}
  model.concatenate: [false, true]
  train.hard_negatives: [false, true]
  scales: # heights of 480, 600 and 750, and a width of 1200 at most
    one: {}
    three: {input.scales: [0.8, 1, 1.25]}
  suppress.ellipse: [false, true] # only FDDB's metrics read ellipses
seeds: 3
