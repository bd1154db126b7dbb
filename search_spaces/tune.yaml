# Searches the settings that most often matter, and stops poor trainings early:
#   ablate run tune --data path/to/dataset --set search.trials=40
name: tune
data: scenes
design: search
base:
  model.backbone: resnet18
  train.epochs: 18
factors:
  train.optimizer: [adamw, sgd] # each with a range of learning rates that suits it
  adamw_lr: {key: train.lr, low: 2e-4, high: 8e-3, log: true, when: {train.optimizer: adamw}}
  sgd_lr: {key: train.lr, low: 2e-3, high: 8e-2, log: true, when: {train.optimizer: sgd}}
  loss.box_weight: {low: 0.5, high: 5.0, log: true}
  input.crop: [none, visibility]
  input.jitter: [false, true]
  suppress.method: [nms, soft_nms]
  suppress.iou: {low: 0.3, high: 0.75}
search: {trials: 30}
