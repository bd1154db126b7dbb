"""The validation images on which two recipes differ most."""

import base64
from dataclasses import dataclass

import cv2
import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..boxes.overlap import iou_matrix
from ..boxes.resize import fitted_sizes, resize
from ..data.dataset import Dataset, Image
from ..data.pixels import read_image
from ..errors import InputError
from ..metrics.diagnosis import ERROR_KINDS
from ..metrics.protocols import IOU_THRESHOLDS, Scene
from .closeups import Closeup

MAX_IMAGES = 4
LONG_SIDE = 960  # pixels
JPEG_QUALITY = 80


@dataclass(frozen=True)
class Side:
    """One trial's boxes on one image, each [N, 4] xyxy."""

    found: Array
    false: Array
    missed: Array


@dataclass(frozen=True)
class Comparison:
    image: Image
    jpeg: str | None  # base64; None if the image can no longer be read
    sides: list[Side]


def compare(val: Dataset, pair: list[Closeup]) -> list[Comparison]:
    """One image per group at most, drawn for each recipe's first seed.

    A difference in errors counts as far as both that seed and the mean over the seeds show it.
    """
    first, second = (  # [seeds, images]
        np.array([sum(seen.errors[kind] for kind in ERROR_KINDS) for seen in closeup.seeds]) for closeup in pair
    )
    shown, mean = first[0] - second[0], first.mean(axis=0) - second.mean(axis=0)
    differences, groups = np.minimum(np.abs(shown), np.abs(mean)) * (shown * mean > 0), val.group_ids
    chosen: dict[int, int] = {}
    for index in np.argsort(-differences, kind="stable")[: np.count_nonzero(differences)].tolist():
        if len(chosen) < MAX_IMAGES:
            chosen.setdefault(groups[index], index)
    drawn = [(closeup.seeds[0].trial.detections("val"), closeup.seeds[0].threshold) for closeup in pair]
    return [
        Comparison(
            val.images[index],
            _jpeg(val.images[index]),
            [_side(val.take(np.array([index])), found.take(np.array([index])), least) for found, least in drawn],
        )
        for index in chosen.values()
    ]


def _side(image: Dataset, detections: DetectionSet, threshold: float) -> Side:
    scene = Scene.of(image, detections.where(detections.flat.scores >= np.float32(threshold)))
    verdicts = scene.greedy(scene.pairs, IOU_THRESHOLDS[:1], ~scene.regions[None])
    hit, excused = (verdicts[name][0].astype(bool) for name in ("hit", "excused"))
    ranked, objects = scene.detections.flat[scene.order], scene.truth.flat[~scene.regions]
    found, missed = ranked[hit], np.ones(len(objects), bool)
    # The matcher says which boxes hit, but not what: each took its nearest free object, best score first.
    for overlaps in iou_matrix(found.boxes, objects.boxes) * (found.labels[:, None] == objects.labels):
        missed[np.argmax(overlaps * missed)] = False
    return Side(found.boxes, ranked.boxes[~hit & ~excused], objects.boxes[missed])


def _jpeg(image: Image) -> str | None:
    try:
        pixels = read_image(image.path)
    except InputError:
        return None
    if max(image.size) > LONG_SIDE:
        pixels = resize(pixels, tuple(fitted_sizes(image.size, (LONG_SIDE, LONG_SIDE), "keep_aspect").tolist()))
    encoded = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return base64.b64encode(encoded.tobytes()).decode()
