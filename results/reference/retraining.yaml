name: heads
data: ../../../shared/data/heads_web
base: {train.epochs: 3, input.size: [640, 416]}
seeds: 1
ensemble: false
