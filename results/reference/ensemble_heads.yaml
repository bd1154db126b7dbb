name: ensemble_heads
data: ../../../shared/data/heads_web
base: {train.epochs: 3, input.size: [640, 416]}
factors:
  suppress.method: [nms, soft_nms]
  suppress.iou: [0.4, 0.5, 0.6]
seeds: 2
