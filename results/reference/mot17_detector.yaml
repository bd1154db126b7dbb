name: mot17_detector
base: {model.backbone: resnet18, input.size: [768, 448], train.epochs: 6}
seeds: 1
ensemble: false
resources: {cpus_per_trial: 1}
