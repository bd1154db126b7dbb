name: student
data: [{path: labelled, group: 'C?_P??'}]
base: {model.backbone: tiny, train.lr: 0.005, train.epochs: 6, input.size: 256}
seeds: 2
ensemble: false
