name: mtcnn
trainer: mtcnn
metric: ap50
base: {model.width: 0.5, train.epochs: 3}
factors:
  predict.stages: [3, 2, 1]
seeds: 1
ensemble: false
resources: {cpus_per_trial: 1}
