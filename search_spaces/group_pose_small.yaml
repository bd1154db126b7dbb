# group_pose for two cores. It shows that the study runs, and is far too short to rank its levels: raise
# train.epochs and seeds for that.
#   ablate run group_pose_small --data path/to/pose/dataset
name: group_pose_small
data: scenes
trainer: group_pose
metric: keypoint_ap
convergence: 0.5
base:
  input.size: 128
  model: {backbone: tiny, strides: [8, 16], attention_heads: 2}
  train: {epochs: 4, batch: 4, lr: 0.004}
factors:
  attention:
    grouped: {}
    full: {model.within: full, model.across: full}
    no_within: {model.within: none}
    no_across: {model.across: none}
seeds: 1
