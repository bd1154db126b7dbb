name: shelves_default
base: {model.backbone: resnet18, input.size: [320, 320], train.epochs: 4}
seeds: 3
