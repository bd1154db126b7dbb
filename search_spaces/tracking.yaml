# Tunes SORT for one camera, and trains nothing. It takes a clip with labelled tracks, and a bundle or a detections file:
#   ablate run tracking --data path/to/sequence --set detector=results/quick/model
# Settings are chosen on the clip's first half, and scored on its second beside SORT as published.
name: tracking
detector:                     # left empty, it is the sequence's det/det.txt
metric: hota                  # or idf1, mota, count_mae
factors:
  track.min_score: [auto, 0.6]
  track.second_pass: [false, true]
  track.iou: [0.3, 0.15]
  track.smooth: [true, false]
  gaps:                       # SORT loses a track after two missed frames, and hides it for three after one
    published: {track.bridge: false, track.max_gap: 0, track.min_length: 0}
    half a second: {track.max_gap: 0.5, track.min_length: 0}
    half a second, no short tracks: {track.max_gap: 0.5, track.min_length: 0.5}
    two seconds: {track.max_gap: 2, track.min_length: 0}
    two seconds, no short tracks: {track.max_gap: 2, track.min_length: 0.5}
