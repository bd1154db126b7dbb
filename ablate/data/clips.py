"""A data set's images as clips: runs of frames that follow one another."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from ..boxes.detections import Array
from .dataset import Dataset

USUAL_FPS = 30.0  # where nothing states a frame rate


@dataclass(frozen=True, eq=False)
class Clip:
    images: Array  # indices into the data set, in order of time
    fps: float


def recordings_of(data: Dataset) -> list[Array]:
    """The images of each video or sequence, in order of time. A split may have left holes in it."""
    recordings = defaultdict(list)
    for index, image in enumerate(data.images):
        recordings[image.clip, PurePath(image.path).parent].append(index)
    return [np.array(sorted(own, key=lambda index: data.images[index].frame)) for own in recordings.values()]


def clips_of(data: Dataset) -> list[Clip]:
    """Each recording, cut at its holes."""
    frames = np.array([image.frame for image in data.images])
    return [
        Clip(run, data.images[run[0]].fps or USUAL_FPS)
        for own in recordings_of(data)
        for run in np.split(own, np.flatnonzero(np.diff(frames[own]) != 1) + 1)
    ]
