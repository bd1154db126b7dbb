"""The rules by which each benchmark matches detections to the truth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..boxes.overlap import areas
from ..boxes.ranking import best_first
from ..data.dataset import Dataset
from ..errors import InputError
from .catalog import SIZES
from .pairs import Pairs, find_pairs, match_greedily

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
OVER_HALF = float(np.nextafter(0.5, 1))


@dataclass(frozen=True, eq=False)
class Scene:
    """The truth and the detections that are to be scored: those of the classes that each image labels."""

    data: Dataset
    truth: DetectionSet
    detections: DetectionSet

    @classmethod
    def of(cls, data: Dataset, detections: DetectionSet) -> "Scene":
        flat, truth = detections.flat, data.truth
        if len(detections) != len(data):
            raise InputError(f"The truth has {len(data)} images, but the detections cover {len(detections)}.")
        if len(flat) and not 0 <= flat.labels.min() <= flat.labels.max() < len(data.classes):
            raise InputError(f"The detections' labels must index the truth's {len(data.classes)} classes, from 0.")
        if not (np.isfinite(flat.scores).all() and np.isfinite(flat.boxes).all()):
            raise InputError("The detections hold a score or a corner that is not a finite number. Remove that box.")
        if not data.labelled.all():
            detections = detections.where(data.labelled[detections.image_of_row, flat.labels])
            truth = truth.where(data.labelled[truth.image_of_row, truth.flat.labels] | truth.flat.extras["ignore"])
        return cls(data, truth, detections)

    @cached_property
    def order(self) -> Array:
        """The detections of all images, best first. Ties go by image, and then by row."""
        return best_first(self.detections.flat.scores)

    @cached_property
    def regions(self) -> Array:
        """[truths] which are ignore regions."""
        return np.ascontiguousarray(self.truth.flat.extras["ignore"], bool)

    @cached_property
    def clipped(self) -> "Scene":
        """All boxes cut to their images. An image of unknown size cuts nothing."""
        sizes = np.tile(self.data.sizes, 2).astype(np.float32)
        low, high = np.where(sizes > 0, np.float32(0), -np.inf), np.where(sizes > 0, sizes, np.inf)

        def clip(boxes: DetectionSet) -> DetectionSet:
            limits = (np.repeat(limit, boxes.counts, axis=0) for limit in (low, high))
            return replace(boxes, flat=boxes.flat.but(boxes=np.clip(boxes.flat.boxes, *limits)))

        return Scene(self.data, clip(self.truth), clip(self.detections))

    @cached_property
    def pairs(self) -> Pairs:
        return find_pairs(self.detections, self.truth, self.regions, 0.5)


# A protocol's verdicts have one plane for each subset of the truth, such as a range of sizes:
#   counted [planes, truths] bool: the truth is to be found
#   hit, excused [planes, detections] uint16, best first, one bit per threshold: a true positive; neither true nor false
Verdicts = dict[str, Array]


def _coco(scene: Scene) -> Verdicts:
    low, high = np.array(list(SIZES.values())).T[:, :, None]
    area = scene.truth.flat.extras["area"]
    counted = ~scene.regions & (area >= low) & (area <= high)
    hit, excused = match_greedily(scene.pairs, scene.order, IOU_THRESHOLDS, counted, scene.regions)
    own_area = areas(scene.detections.flat.boxes)[scene.order]
    other_size = (own_area < low[1:]) | (own_area > high[1:])
    excused[1:] |= other_size * (hit[1:] ^ np.uint16((1 << len(IOU_THRESHOLDS)) - 1))
    return {"counted": counted, "hit": hit, "excused": excused}


def _crowd(scene: Scene) -> Verdicts:
    """CrowdHuman's: boxes are clipped, and an overlap must exceed 0.5."""
    counted = ~scene.regions[None]
    hit, excused = match_greedily(scene.clipped.pairs, scene.order, np.array([OVER_HALF]), counted, scene.regions)
    return {"counted": counted, "hit": hit, "excused": excused}


PROTOCOLS: dict[str, Callable[[Scene], Verdicts]] = {"coco": _coco, "crowd": _crowd}
