"""Whether a study tracks, and what its data needs for that."""

import statistics

from ..data.clips import USUAL_FPS, clips_of
from ..data.dataset import Dataset
from ..metrics.catalog import metric_named
from .study import Study

MIN_CLIP = 5  # frames; SORT confirms a track in its fourth


def is_tracked(study: Study) -> bool:
    """One `track` key, or a tracking metric, puts a tracker behind every trial, so that all are scored alike."""
    keys = [*study.base, *(key for factor in study.factors for key in factor.keys)]
    return metric_named(study.file.metric).needs_tracks or any(key.startswith("track.") for key in keys)


def check_clips(study: Study, val: Dataset) -> list[str]:
    """Refuses data that has no order in time, and returns notes."""
    if not is_tracked(study):
        return []
    is_video = "track" in val.truth.flat.extras or any(image.clip for image in val.images)
    if not is_video or statistics.median(len(clip.images) for clip in clips_of(val)) < MIN_CLIP:
        cause = (
            f"tracking needs runs of {MIN_CLIP} frames or more, and the validation images are not. "
            "Give a MOTChallenge sequence, or COCO with `video_id` and `track_id`."
        )
        raise study.document.error(("data",), cause)
    if all(image.fps for image in val.images):
        return []
    return [f"The data states no frame rate, so the tracker assumes {USUAL_FPS:g}. Put frameRate in seqinfo.ini."]
