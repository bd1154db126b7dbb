# Group Pose (Liu et al., 2023) at its published size, with each self-attention made full, or removed, in turn.
#   ablate run group_pose --data path/to/pose/dataset
name: group_pose
data: scenes
trainer: group_pose
metric: keypoint_ap
convergence: 0.8
base:
  input: {size: [1024, 768], crop: visibility, scales: [0.7, 0.85, 1]}
  model: {backbone: resnet50, norm: frozen, strides: [8, 16, 32, 64], channels: 256, people: 100}
  model.encoder_layers: 6
  model.decoder_layers: 6
  model.attention_heads: 8
  train: {epochs: 60, batch: 16, workers: 4, lr: 0.0001, weight_decay: 0.0001, momentum: 0.9, clip: 0.1, schedule: step}
factors:
  attention:
    grouped: {}
    full: {model.within: full, model.across: full}
    no_within: {model.within: none}
    no_across: {model.across: none}
seeds: 3
