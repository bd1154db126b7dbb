name: classical_camera
trainer: background
metric: ap50
base: {input.size: [480, 270]}
factors:
  model.scenes: [true, false]
  predict.method: [mog2, knn]
  predict.history: [500, 100]
seeds: 1
ensemble: false
resources: {cpus_per_trial: 1, max_concurrent: 1}
