# shelf_winner for two cores: its two necks on a small network trained from scratch.
#   ablate run shelf_winner_small --data path/to/shelves
name: shelf_winner_small
data: scenes
base:
  input.size: [256, 192]
  model: {arch: atss, backbone: tiny, strides: [8, 16]}
  loss.box: diou
  train.epochs: 4
  suppress.iou: 0.6
factors:
  model.neck: [hrfpn, balanced_fpn]
seeds: 3
ensemble: {weights: [2, 1]} # the source gives no IoU for the fusion, so it is chosen on val
