"""Runs a bundle from image files to final boxes, and compares those with the boxes that it should give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..data.dataset import Dataset
from ..deploy.model import Model
from ..deploy.sessions import CPU
from ..errors import ExportError
from ..hardware import device_name
from ..metrics.catalog import METRICS
from ..metrics.matches import match
from ..metrics.pairs import find_pairs
from ..protocol import Device
from ..study.shipping_settings import Export
from .timing import Stopwatch, median_ms

CHECKED_IMAGES = 200
SPARED_BOXES = 2  # where two scores all but tie, rounding decides which box suppresses the other
_TERMS = "Export in fp32, or accept a greater loss of AP with export.max_loss (--max-loss)."


@dataclass(frozen=True)
class Tolerance:
    ap: float  # that may be lost
    matched: float  # the least share of the confident boxes that must have a twin
    iou: float  # a twin overlaps by this much,
    score: float  # and its score differs by this much at most


TOLERANCES = {
    "fp32": Tolerance(ap=0.002, matched=0.98, iou=0.98, score=0.01),
    "fp16": Tolerance(ap=0.005, matched=0.95, iou=0.8, score=0.05),
    "int8": Tolerance(ap=0.02, matched=0.8, iou=0.5, score=0.2),
}


def checked_images(val: Dataset) -> Array:
    labelled = np.flatnonzero(val.objects.counts)
    return labelled[np.unique(np.linspace(0, len(labelled) - 1, CHECKED_IMAGES).astype(int))]


def boxes_from_files(folder: Path, device: Device, data: Dataset, sample: Array) -> DetectionSet:
    model = _model(folder, device)
    return model.on_dataset(data).take(sample) if model.is_ordered else model.on_dataset(data.take(sample))


def carried_over(threshold: float, expected: DetectionSet, found: DetectionSet) -> float:
    """Rounding shifts scores. This lets in as many of the boxes `found` as `threshold` does of those `expected`."""
    kept, falling = int(np.sum(expected.flat.scores >= np.float32(threshold))), np.sort(found.flat.scores)[::-1]
    return float(falling[:kept][-1]) if threshold and kept and len(falling) else threshold


def check(truth: Dataset, expected: DetectionSet, found: DetectionSet, settings: Export) -> dict[str, Any]:
    """`expected` are the study's own boxes on the images of `truth`. Raises `ExportError` past the tolerance."""
    tolerance = TOLERANCES[settings.precision]
    if settings.precision != "fp32" and settings.max_loss is not None:  # the user's own terms
        tolerance = replace(tolerance, ap=settings.max_loss, matched=0)
    trial_ap, bundle_ap = (match(truth, boxes, "ap").summary(["ap"])["ap"] for boxes in (expected, found))
    count = len(truth.objects.flat)
    twins = min((_have_twins(*pair, count, tolerance) for pair in [(expected, found), (found, expected)]), key=_share)
    loss = abs(trial_ap - bundle_ap) if settings.precision == "fp32" else trial_ap - bundle_ap
    if loss > tolerance.ap or (_share(twins) < tolerance.matched and np.sum(~twins) > SPARED_BOXES):
        fix = "The trainer's `export` and `load` must give the same boxes." if settings.precision == "fp32" else _TERMS
        raise ExportError(
            f"On {len(truth)} validation images the {settings.precision} bundle scores AP {bundle_ap:.4f} where the "
            f"study scored {trial_ap:.4f} (allowed: {tolerance.ap:g}), and {_share(twins):.1%} of the confident boxes "
            f"match (needed: {tolerance.matched:.0%}). {fix}"
        )
    return {
        **_check_keypoints(truth, expected, found, settings.precision, tolerance),
        "images": len(truth),
        "trial_ap": trial_ap,
        "bundle_ap": bundle_ap,
        "matched": _share(twins),
        "tolerance": vars(tolerance),
    }


def _check_keypoints(
    truth: Dataset, expected: DetectionSet, found: DetectionSet, precision: str, tolerance: Tolerance
) -> dict[str, float]:
    """Keypoint AP may lose as much as AP may. Empty where the study's boxes have no keypoints to score."""
    name = "keypoint_ap"
    if "keypoints" not in expected.flat.extras or METRICS[name].lacks_labels(truth, expected.flat):
        return {}
    if "keypoints" not in found.flat.extras:
        raise ExportError("The bundle gives no keypoints. The trainer's `export` must write the output `keypoints`.")
    ours, theirs = (match(truth, each, name).summary([name]).get(name, 0.0) for each in (expected, found))
    if ours - theirs > tolerance.ap:
        raise ExportError(
            f"On {len(truth)} validation images the {precision} bundle scores keypoint AP {theirs:.4f} where the study "
            f"scored {ours:.4f} (allowed: {tolerance.ap:g}). "
            + ("The trainer's `export` and `load` must give the same keypoints." if precision == "fp32" else _TERMS)
        )
    return {"trial_keypoint_ap": ours, "bundle_keypoint_ap": theirs}


def speed(folder: Path, stopwatch: Stopwatch) -> dict[str, Any]:
    model = _model(folder, stopwatch.device)
    device = device_name(False, 1) if model.provider == CPU else stopwatch.device_name
    detect = _next_frame(model, stopwatch.pixels) if model.is_ordered else model
    return {"ms": median_ms(detect, stopwatch.pixels)[0], "provider": model.provider, "device": device}


def _next_frame(model: Model, pixels: list[Array]) -> Callable[[Array], Detections]:
    """Starting a clip is paid for once, and not with each frame."""
    model.batch_size = 1
    clip = model.stream(cycle([frame for frame in pixels if frame.shape == pixels[0].shape]))
    return lambda _: next(clip)


def _model(folder: Path, device: Device) -> Model:
    return Model(folder, trust_code=True, threads=device.threads, provider="cpu" if device.gpu is False else None)


def _have_twins(ours: DetectionSet, theirs: DetectionSet, count: int, tolerance: Tolerance) -> Array:
    """For each of our `count` most confident boxes, whether they have one like it."""
    scores = ours.flat.scores
    confident = ours.where(scores >= np.sort(scores)[-count:].min(initial=np.inf))
    pairs = find_pairs(confident, theirs, np.zeros(len(theirs.flat), bool), tolerance.iou)
    gaps = np.abs(confident.flat.scores[pairs.detections] - theirs.flat.scores[pairs.truths])
    return np.diff(pairs.where(gaps <= tolerance.score).starts) > 0


def _share(twins: Array) -> float:
    return float(twins.mean()) if len(twins) else 1.0
