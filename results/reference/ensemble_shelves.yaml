name: ensemble_shelves
data: [{path: ../../../shared/data/shelves, group: 'C?_P??'}]
base: {train.epochs: 4}
factors:
  input.size: [320, 416]
  suppress.method: [nms, soft_nms]
  suppress.iou: [0.4, 0.5, 0.6]
seeds: 2
