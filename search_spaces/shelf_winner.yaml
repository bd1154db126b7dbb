# The ATSS + WBF recipe of the SKU-110K challenge (CVPR 2020): two detectors, fused 2:1.
# Made for SKU-110K and 4 GPUs per training:
#   ablate run shelf_winner --data path/to/SKU110K
name: shelf_winner
data: scenes
base:
  input.size: [1333, 800]
  model: {arch: atss, channels: 256, head_convs: 4, strides: [8, 16, 32, 64, 128], anchors: stock, norm: sync}
  loss.box: diou
  train: {optimizer: sgd, lr: 0.0025, epochs: 24, schedule: step, batch: 8, workers: 4}
  suppress.iou: 0.6
factors:
  detector:
    hrnet: {model.backbone: hrnet_w32, model.neck: hrfpn}
    res2net: {model.backbone: res2net101_26w_4s, model.neck: balanced_fpn}
seeds: 1
ensemble: {weights: [2, 1]} # the source gives no IoU for the fusion, so it is chosen on val
