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
from .assignment import assignment_gains
from .catalog import SIZES
from .pairs import Pairs, find_pairs, match_greedily
from .shapes import keypoint_pairs, outlines, polygon_iou

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
OVER_HALF = float(np.nextafter(0.5, 1))

# A protocol's verdicts have one plane for each subset of the truth, such as a range of sizes:
#   counted [planes, truths] bool: the truth is to be found
#   hit, excused [planes, detections] uint16, best first, one bit per threshold: a true positive; neither true nor false
# One that matches one-to-one has `gains` [2, detections] in their place: what each detection adds to two sums.
Verdicts = dict[str, Array]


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
    def image(self) -> Array:
        """The image of each detection in `order`."""
        return np.repeat(np.arange(len(self.data), dtype=np.int32), self.detections.counts).take(self.order)

    @cached_property
    def turns(self) -> Array:
        """The detections image by image, best first, so that the matcher finds their truths in the cache."""
        narrow = self.image.astype(np.min_scalar_type(len(self.data)))  # up to 16 bits, NumPy sorts by radix
        return self.order.take(np.argsort(narrow, kind="stable"))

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

    def greedy(self, pairs: Pairs, thresholds: Array, counted: Array) -> Verdicts:
        words = match_greedily(pairs, self.turns, thresholds, counted, self.regions).take(self.order, axis=0)
        hit, excused = np.ascontiguousarray(words[:, :, : len(counted)].transpose(1, 2, 0))
        return {"counted": counted, "hit": hit, "excused": excused}

    def inside_regions(self, boxes: DetectionSet) -> Array:
        """[boxes] which lie more than half inside an ignore region of their class."""
        if not self.regions.any():
            return np.zeros(len(boxes.flat), bool)
        regions = self.truth.where(self.regions)
        return np.diff(find_pairs(boxes, regions, np.ones(len(regions.flat), bool), OVER_HALF).starts) > 0


def _coco(scene: Scene) -> Verdicts:
    low, high = np.array(list(SIZES.values())).T[:, :, None]
    area = scene.truth.flat.extras["area"]
    verdicts = scene.greedy(scene.pairs, IOU_THRESHOLDS, ~scene.regions & (area >= low) & (area <= high))
    own_area = areas(scene.detections.flat.boxes).take(scene.order)
    other_size = (own_area < low[1:]) | (own_area > high[1:])
    verdicts["excused"][1:] |= other_size * (verdicts["hit"][1:] ^ np.uint16((1 << len(IOU_THRESHOLDS)) - 1))
    return verdicts


def _crowd(scene: Scene) -> Verdicts:
    """CrowdHuman's: boxes are clipped, and an overlap must exceed 0.5."""
    return scene.greedy(scene.clipped.pairs, np.array([OVER_HALF]), ~scene.regions[None])


def _keypoints(scene: Scene) -> Verdicts:
    counted = (~scene.regions & (scene.truth.flat.extras["keypoints"][..., 2] > 0).any(axis=1))[None]
    return scene.greedy(keypoint_pairs(scene.detections, scene.truth, IOU_THRESHOLDS[0]), IOU_THRESHOLDS, counted)


def _voc(scene: Scene) -> Verdicts:
    """VOC's +1 on inclusive pixel indices is already in our continuous boxes. A `difficult` object is no region."""
    difficult = scene.truth.flat.extras.get("difficult", np.zeros_like(scene.regions)).astype(bool)
    regions = scene.regions & ~difficult
    pairs = find_pairs(scene.detections, scene.truth, regions, 0.5) if difficult.any() else scene.pairs
    pairs = pairs.where(pairs.overlaps > 0.5)
    verdicts = _best_truth_only(pairs.where(~regions[pairs.truths]), scene.order, ~(scene.regions | difficult)[None])
    inside = np.diff(pairs.where(regions[pairs.truths]).starts) > 0
    verdicts["excused"] |= inside[scene.order] & ~verdicts["hit"]
    return verdicts


def _wider(scene: Scene) -> Verdicts:
    """Invalid faces are simply in no subset."""
    pairs = find_pairs(_inclusive(scene.detections), _inclusive(scene.truth), np.zeros_like(scene.regions), 0.5)
    return _best_truth_only(pairs, scene.order, scene.truth.flat.extras["wider_subset"].T.astype(bool) & ~scene.regions)


def _inclusive(boxes: DetectionSet) -> DetectionSet:
    """The official tools of WIDER and FDDB count a box's last row and column of pixels as inside it."""
    return replace(boxes, flat=boxes.flat.but(boxes=boxes.flat.boxes + np.array([0, 0, 1, 1], np.float32)))


def _best_truth_only(pairs: Pairs, order: Array, counted: Array) -> Verdicts:
    """Each detection looks only at the truth that it overlaps most, even if a better detection has taken it."""
    ranks = np.flatnonzero(np.diff(pairs.starts)[order])
    truths = pairs.truths[pairs.starts[order[ranks] + 1] - 1]
    first = np.full(counted.shape[1], len(order))
    np.minimum.at(first, truths, ranks)
    hit, excused = np.zeros((2, len(counted), len(order)), np.uint16)
    hit[:, ranks], excused[:, ranks] = counted[:, truths] & (first[truths] == ranks), ~counted[:, truths]
    return {"counted": counted, "hit": hit, "excused": excused}


def _jaccard(scene: Scene) -> Verdicts:
    """The sums are the matched pairs and the union. A box inside an ignore region joins the union only if matched."""
    clipped = scene.clipped
    pairs = clipped.pairs.where((clipped.pairs.overlaps > 0.5) & ~scene.regions[clipped.pairs.truths])
    found_inside, truth_inside = clipped.inside_regions(clipped.detections), clipped.inside_regions(clipped.truth)
    values = np.stack([np.ones(len(pairs.truths)), found_inside[pairs.detections] - 1.0 + truth_inside[pairs.truths]])
    gains = assignment_gains(pairs, scene.order, len(scene.regions), values)
    gains[1] += ~found_inside[scene.order]
    return {"counted": ~(scene.regions | truth_inside)[None], "gains": gains.astype(np.int8)}


def _fddb(scene: Scene) -> Verdicts:
    """The sums are the matches whose overlap exceeds 0.5, and the overlap of all matches."""
    pairs = find_pairs(scene.detections, scene.truth, np.zeros_like(scene.regions), 0)
    pairs = pairs.where(~scene.regions[pairs.truths])
    found, faces = (outlines(_inclusive(shapes), scene.data.sizes) for shapes in (scene.detections, scene.truth))
    overlaps = [polygon_iou(found[row], faces[face]) for row, face in zip(pairs.detections, pairs.truths, strict=True)]
    pairs = pairs.with_overlaps(np.array(overlaps, float))
    gains = assignment_gains(pairs, scene.order, len(faces), np.stack([pairs.overlaps > 0.5, pairs.overlaps]))
    inside = scene.inside_regions(scene.detections)[scene.order] & (gains[0] <= 0)
    return {"counted": ~scene.regions[None], "gains": gains, "inside": inside}


def _tracks(scene: Scene) -> Verdicts:
    from .tracks import match_tracks  # SciPy's solver is slow to import

    return match_tracks(scene.data, scene.truth, scene.detections)


PROTOCOLS: dict[str, Callable[[Scene], Verdicts]] = {
    "coco": _coco,
    "crowd": _crowd,
    "keypoints": _keypoints,
    "voc": _voc,
    "wider": _wider,
    "jaccard": _jaccard,
    "fddb": _fddb,
    "tracks": _tracks,
}
