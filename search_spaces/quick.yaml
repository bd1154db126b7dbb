# A first good detector for your data, on an ImageNet backbone:
#   ablate run quick --data path/to/dataset
# It trains once. All its factors are inference-only, and reuse that training.
name: quick
data: scenes
base:
  model.backbone: resnet18
  train.epochs: 2
factors:
  suppress.method: [nms, soft_nms]
  suppress.iou: [0.5, 0.35, 0.65]
seeds: 1
