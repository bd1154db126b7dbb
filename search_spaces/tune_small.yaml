# A search for two cores: 48 recipes of a small network trained from scratch.
#   ablate run tune_small --data path/to/dataset
name: tune_small
data: scenes
design: search
base:
  input.size: [128, 96]
  model.backbone: tiny
  train: {epochs: 9, fraction: 0.3}
factors:
  train.optimizer: [adamw, sgd]
  train.lr: [0.001, 0.005, 0.025]
  loss.classes: [quality_focal, focal]
  loss.box_weight: [1, 4]
  input.crop: [none, visibility]
  suppress.iou: [0.4, 0.5, 0.6]
search: {trials: 12}
