# The torchvision example beside the dense detector, in one study, one store and one ensemble.
#   ablate run examples/torchvision.yaml
name: torchvision
data: scenes
base:
  train.epochs: 4
factors:
  detector:
    torchvision: {trainer: torchvision, model.backbone: resnet18}
    dense: {trainer: dense, model.backbone: resnet18, model.pretrained: false}
  suppress.method: [nms, soft_nms]
seeds: 3
