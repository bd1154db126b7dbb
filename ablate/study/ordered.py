"""Whether the data suits a trainer that needs ordered frames, or a fixed camera."""

import cv2
import numpy as np

from ..boxes.detections import Array
from ..boxes.resize import fitted_sizes
from ..data.cache import resized_pixels
from ..data.clips import clips_of, recordings_of
from ..data.dataset import Dataset, Image
from ..protocol import Abilities

COMPARED_PAIRS = 5  # of frames, in each recording
COMPARED_SIZE = (320, 320)
STILL_PIXELS = 0.75  # at that size, a corner that moves less in a second stands still
STILL_CORNERS = 0.15  # with this share of its corners still, a picture has a fixed background
CHANGED_LEVELS = 8  # of grey; more than the noise of a video
CHANGED_SHARE = 0.25  # a picture in which less has changed shows a plain, fixed background, which has no corners


def unsuited(data: Dataset, can: Abilities) -> str | None:
    """What the trainer needs and the data lacks, as the rest of a sentence about the trainer."""
    if (can.ordered or can.fixed_camera) and (still := next((each for each in data.images if not each.clip), None)):
        return (
            f"needs the frames of a video, in order, and {still.name} is a still image. "
            "Use clips in the MOTChallenge format, or another trainer."
        )
    if can.fixed_camera:
        for recording in recordings_of(data):
            if _moves(frames := data.take(recording)):
                return (
                    f"needs a fixed camera, and the one that filmed {frames.images[0].name} moves. "
                    "Leave that clip out, or use another trainer."
                )
    return None


def _moves(recording: Dataset) -> bool:
    """Whether the whole picture moves in most of some pairs of frames, each up to a second apart."""
    pairs = [
        (first, clip.images[min(place + max(round(clip.fps), 1), len(clip.images) - 1)])
        for clip in clips_of(recording)
        for place, first in enumerate(clip.images[: max(len(clip.images) - round(clip.fps), 1)])
        if len(clip.images) > 1
    ]
    chosen = pairs[:: max(len(pairs) // COMPARED_PAIRS, 1)]
    return 2 * sum(_has_moved(*(recording.images[index] for index in pair)) for pair in chosen) > len(chosen)


def _has_moved(first: Image, second: Image) -> bool:
    if first.size != second.size:
        return True
    before, after = _grey(first), _grey(second)
    corners = cv2.goodFeaturesToTrack(before, 300, 0.01, 8)
    if corners is None or np.mean(cv2.absdiff(before, after) > CHANGED_LEVELS) < CHANGED_SHARE:
        return False
    moved, followed, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, None)
    still = (np.linalg.norm((moved - corners).reshape(-1, 2), axis=1) < STILL_PIXELS) & (followed.ravel() > 0)
    return bool(still.mean() < STILL_CORNERS)


def _grey(image: Image) -> Array:
    size = tuple(fitted_sizes(image.size, COMPARED_SIZE, "keep_aspect").tolist())
    return cv2.cvtColor(resized_pixels(image, size), cv2.COLOR_RGB2GRAY)
