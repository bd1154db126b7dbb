name: classical_pedestrians
trainer: hog
metric: ap50
factors:
  detector:
    hog: {trainer: hog}
    opencv_people: {trainer: hog, model.svm: opencv_people}
    dpm: {trainer: dpm}
seeds: 3
ensemble: false
resources: {cpus_per_trial: 1, max_concurrent: 1}
