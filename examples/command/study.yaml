# Sweeps train.py, which lies beside this file and writes COCO detections.
#   ablate run examples/command/study.yaml
name: my_script
data: scenes
trainer: command
base:
  train.command: >
    python train.py --train {train_json} --test {detect_json} --images {images} --out {detections}
    --seed {seed} --radius {model.radius} --ridge {train.ridge}
  train.ridge: 1.0
factors:
  model.radius: [1, 4]
metric: ap50
seeds: 3
