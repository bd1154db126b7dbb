# families for two cores: one ResNet-18 under all the large networks, few epochs, one seed.
#   ablate run families_small --data path/to/dataset
name: families_small
data: scenes
metric: ap50
skip_unsupported: true # group_pose needs keypoints, background a fixed camera, and viola_jones one class
base:
  input.size: [320, 256]
factors:
  family:
    compact: {trainer: dense, train.epochs: 3} # the default detector
    ssd: {trainer: dense, model.arch: ssd, train.epochs: 3}
    retinanet: {trainer: dense, model.arch: retinanet, train.epochs: 3}
    faster_rcnn: {trainer: two_stage, model.roi_size: 5, loss.roi_samples: 64, train.epochs: 3}
    group_pose: {trainer: group_pose, train.epochs: 6}
    mtcnn: {trainer: mtcnn, model.width: 0.5, train.epochs: 3}
    dpm: {trainer: dpm}
    hog: {trainer: hog}
    viola_jones: {trainer: viola_jones}
    background: {trainer: background}
seeds: 1
ensemble: false
