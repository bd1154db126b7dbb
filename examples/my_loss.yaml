# Compares the loss in my_loss.py, which lies beside this file, with the built-in one.
#   ablate run examples/my_loss.yaml
name: my_loss
data: scenes
base:
  model.backbone: tiny
  train.epochs: 2
factors:
  loss.box: [diou, "my_loss:alpha_iou"]
seeds: 3
