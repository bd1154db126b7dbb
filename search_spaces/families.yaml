# The approaches in Lestsov's "Person detection in crowds" (CodeFest 2019), on one chart of accuracy against speed.
# Made for a GPU and one class, people or faces:
#   ablate run families --data path/to/dataset
name: families
data: scenes
metric: ap50 # the older methods do not aim at tight boxes
skip_unsupported: true # group_pose needs keypoints, background a fixed camera, and viola_jones one class
factors:
  family:
    compact: {trainer: dense, train.epochs: 24} # the default detector
    ssd: {trainer: dense, model: {arch: ssd, backbone: vgg16}, train.epochs: 24}
    retinanet: {trainer: dense, model: {arch: retinanet, backbone: resnet50}, train.epochs: 24}
    faster_rcnn: {trainer: two_stage, model: {arch: faster_rcnn, backbone: resnet50}, train.epochs: 24}
    group_pose: {trainer: group_pose, model: {backbone: resnet50, decoder_layers: 6}, train.epochs: 60}
    mtcnn: {trainer: mtcnn}
    dpm: {trainer: dpm}
    hog: {trainer: hog}
    viola_jones: {trainer: viola_jones}
    background: {trainer: background}
seeds: 3
ensemble: false
