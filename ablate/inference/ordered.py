"""Detectors that remember earlier frames, and so must see each clip apart and in order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..recipe import Predict
from .detector import Detector


@dataclass(frozen=True)
class Ordered:
    """What `Trainer.load` returns for a trainer with `Abilities.ordered`."""

    start: Callable[[], Detector]  # one that has seen nothing. It is given one clip's frames, in batches of any size.

    def __call__(self, canvases: Array, settings: Predict) -> Sequence[Detections]:
        """The canvases are taken for a whole clip."""
        return self.start()(canvases, settings)


def started(detector: Detector) -> Detector:
    """For a new run of frames. A detector with no memory serves as it is."""
    return detector.start() if isinstance(detector, Ordered) else detector


def clip_by_clip(
    clips: Sequence[Sequence[int]], detect: Callable[[Sequence[int]], Iterable[Detections]]
) -> DetectionSet:
    """Calls `detect` with each clip's images, which are indices, and gives the results in the order of the indices."""
    found = DetectionSet.stack([boxes for clip in clips for boxes in detect(clip)])
    return found.take(np.argsort([index for clip in clips for index in clip]).astype(np.int64))
