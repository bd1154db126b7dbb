"""The time per image that a blend takes beyond its trials' own: other suppression, and fusion."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ..boxes.detections import DetectionSet
from ..boxes.fusion import fuse_all
from .trying import Candidate

TIMED_IMAGES = 7


class Overhead:
    def __init__(self, candidates: Sequence[Candidate], images: int) -> None:
        self.candidates = candidates
        sample = np.arange(TIMED_IMAGES) * images // TIMED_IMAGES
        self._boxes = cache(lambda read: read("val").take(sample))
        self.ms = cache(self._ms)

    def _ms(self, members: frozenset[int]) -> float:
        """A variant's latency also holds its trial's suppression, so this errs on the slow side."""
        own = [self.candidates[member] for member in members]
        if len(own) == 1:
            return _ms_per_image(lambda: own[0].suppressed(self._boxes(own[0].boxes))) if own[0].suppress else 0
        found = [_fusable(each.suppressed(self._boxes(each.boxes))) for each in own]
        return _ms_per_image(lambda: fuse_all(found)) + sum(self.ms(frozenset([member])) for member in members)


def _fusable(found: DetectionSet) -> DetectionSet:
    return replace(found, flat=found.flat.but(scores=found.flat.scores.clip(0, 1)))


def _ms_per_image(step: Callable[[], object]) -> float:
    step()  # the first call reads the boxes, and loads the kernel
    started = time.thread_time()
    step()
    return 1000 * (time.thread_time() - started) / TIMED_IMAGES
