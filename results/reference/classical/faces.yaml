name: classical_faces
trainer: viola_jones
metric: ap50
base: {train.fraction: 0.2} # only the place of the box is fitted
factors:
  model.cascade: [frontalface_alt2, frontalface_default]
seeds: 1
ensemble: false
resources: {cpus_per_trial: 1, max_concurrent: 1}
