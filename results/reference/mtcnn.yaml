name: mtcnn
trainer: mtcnn
metric: ap50
base: {model.width: 0.5, train.epochs: 4}
factors:
  predict.stages: [3, 2, 1]
seeds: 1
ensemble: false
