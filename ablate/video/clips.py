"""The track stage: a data set's detections to tracks, clip by clip."""

from ..boxes.detections import Detections, DetectionSet
from ..data.clips import Clip
from ..metrics.matches import as_tracked
from ..recipe import Track
from .tracker import Tracker


def track_clips(detections: DetectionSet, clips: list[Clip], settings: Track) -> DetectionSet:
    tracked: dict[int, Detections] = {}
    for clip in clips:
        images = clip.images.tolist()
        found = Tracker(settings, clip.fps).follow(detections[image] for image in images)
        tracked |= zip(images, found, strict=True)
    return as_tracked(DetectionSet.stack([tracked[image] for image in range(len(detections))]))
