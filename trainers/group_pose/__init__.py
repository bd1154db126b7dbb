"""Group Pose: a transformer that gives each person's keypoints, without NMS."""
