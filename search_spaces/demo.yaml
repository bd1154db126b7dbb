# A whole study in a few minutes on two cores: generated crowds, a small network, no download.
name: demo
data: scenes
base:
  model.backbone: tiny
  train.epochs: 4
factors:
  train.optimizer: [sgd, adamw]
  suppress.iou: [0.3, 0.6] # inference only, so it costs no training
seeds: 2
