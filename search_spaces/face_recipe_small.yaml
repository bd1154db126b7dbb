# face_recipe for two cores, on the first two stages of a ResNet-18. WIDER FACE labels boxes, so ellipses are left out.
#   ablate run face_recipe_small --data path/to/WIDER \
#     --set 'factors.pretraining={none: {}, heads: {pretrain: {data: path/to/heads, epochs: 2}}}'
name: face_recipe_small
data: scenes
trainer: two_stage
design: ladder
metric: ap50
base:
  input.size: [256, 192]
  predict.size: [512, 384] # small faces need the pixels, and training at this size would cost four times as much
  model: {backbone: resnet18, backbone_stride: 8, strides: [8], channels: 32, roi_size: 5, proposals: 256}
  model.anchor_scales: [1, 2, 4]
  model.anchor_ratios: 1.3
  loss: {roi_samples: 64, proposals: 128}
  train: {epochs: 3, lr: 0.003, first_round: 2}
factors:
  model.concatenate: [false, true]
  train.hard_negatives: [false, true]
  scales:
    one: {}
    three: {input.scales: [0.8, 1, 1.25]}
  difficulty:
    all: {}
    filtered: {input.max_difficulty: 2}
  pretraining:
    none: {}
    other_data: {pretrain: {data: scenes, epochs: 2}}
seeds: 2
ensemble: false
