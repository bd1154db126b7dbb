"""Scoring in two steps: `match` once, then read any figure from the `Matches`, on any resampling of the images."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..boxes.detections import Array, DetectionSet
from ..data.dataset import Dataset
from ..errors import InputError, suggest
from . import figures
from .catalog import METRICS, SIZES, metric_named
from .precision import average_precision
from .protocols import IOU_THRESHOLDS, PROTOCOLS, Scene
from .ranked import Ranked

_THRESHOLDS = {"ap50": range(1), "ap75": range(5, 6)}  # as indices into IOU_THRESHOLDS; other figures use all
_BOXES_PER_IMAGE = {"ar1": 1, "ar10": 10}


def match(truth: Dataset, detections: DetectionSet, metric: str | Iterable[str] | None = None) -> "Matches":
    """Matches for every metric that the data supports, or only for `metric`. No detection is capped.

    `detections` has the truth's images in the truth's order, and its labels index `truth.classes`.
    """
    scene = Scene.of(truth, detections)
    names = METRICS if metric is None else [metric] if isinstance(metric, str) else metric
    found, real = scene.detections, scene.truth
    arrays = {
        "class_names": np.frombuffer(json.dumps([category.name for category in truth.classes]).encode(), np.uint8),
        "labelled": truth.labelled,
        "image": np.repeat(np.arange(len(found), dtype=np.int32), found.counts)[scene.order],
        "label": found.flat.labels[scene.order].astype(np.min_scalar_type(len(truth.classes))),
        "score": found.flat.scores[scene.order],
        "truth_image": np.repeat(np.arange(len(real), dtype=np.int32), real.counts),
        "truth_label": real.flat.labels,
    }
    for protocol in sorted({metric_named(name).protocol for name in names}):
        arrays |= {f"{protocol}.{name}": values for name, values in PROTOCOLS[protocol](scene).items()}
    return Matches(arrays)


class Matches:
    """The verdict on every detection, best first, and the image that it belongs to."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = dict(arrays)
        self._planes: dict[tuple[str, int], Ranked] = {}
        self.images = len(arrays["labelled"])
        self.class_names: list[str] = json.loads(arrays["class_names"].tobytes())

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays)

    def to_arrays(self) -> dict[str, Array]:
        return dict(self._arrays)

    def summary(self, metrics: Iterable[str] | None = None) -> dict[str, float]:
        """The figures of `metrics`, or all that were matched for. Those that the data leaves undefined are left out."""
        names = [name for name in METRICS if self._has(name)] if metrics is None else metrics
        values = {name: float(self.resampled(name, np.ones((1, self.images), np.int32))[0]) for name in names}
        return {name: value for name, value in values.items() if not np.isnan(value)}

    def resampled(self, metric: str, weights: ArrayLike) -> Array:
        """[draws] the metric on the images that each row of `weights` [draws, images] holds, as often as it says.

        A draw on which it is undefined gives NaN. Where scores tie, the copies of a detection stay together.
        """
        metric_named(metric)
        name, slash, class_name = metric.partition("/")
        values = self.by_class(name, weights)
        if slash:
            if class_name not in self.class_names:
                raise InputError(f'There is no class "{class_name}". {suggest(class_name, self.class_names)}')
            return values[:, self.class_names.index(class_name)]
        return figures.share(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))

    def by_class(self, metric: str, weights: ArrayLike) -> Array:
        """[draws, classes] each class's figure; NaN where a draw holds none of its objects."""
        draws = self._checked(metric, weights)
        kind = METRICS[metric]
        ranked = self.ranked(kind.protocol, list(SIZES).index(kind.size))
        if metric == "mmr":
            return figures.log_average_miss_rate(ranked, draws, draws @ self._arrays["labelled"].astype(float))
        if metric.startswith("ar"):
            allowed = self._places < _BOXES_PER_IMAGE[metric] if metric in _BOXES_PER_IMAGE else None
            return figures.average_recall(ranked, len(IOU_THRESHOLDS), draws, allowed)
        return average_precision(ranked, _THRESHOLDS.get(metric, range(len(IOU_THRESHOLDS))), draws)

    def ranked(self, protocol: str, plane: int = 0) -> Ranked:
        if (protocol, plane) not in self._planes:
            arrays, (rows, starts, image, score) = self._arrays, self._by_class
            hit, excused, counted = (arrays[f"{protocol}.{name}"][plane] for name in ("hit", "excused", "counted"))
            truths = np.flatnonzero(counted)
            self._planes[protocol, plane] = Ranked(
                starts,
                image,
                score,
                hit[rows],
                excused[rows],
                arrays["truth_image"][truths],
                arrays["truth_label"][truths],
            )
        return self._planes[protocol, plane]

    @cached_property
    def _by_class(self) -> tuple[Array | slice, Array, Array, Array]:
        label, classes = self._arrays["label"], len(self.class_names)
        rows = np.argsort(label, kind="stable") if classes > 1 else slice(None)
        starts = np.searchsorted(label[rows], np.arange(classes + 1, dtype=label.dtype))
        return rows, starts, self._arrays["image"][rows], self._arrays["score"][rows]

    @cached_property
    def _places(self) -> Array:
        return figures.places_in_image(self.ranked("coco"), self.images)

    def _has(self, metric: str) -> bool:
        return f"{METRICS[metric].protocol}.counted" in self._arrays

    def _checked(self, metric: str, weights: ArrayLike) -> Array:
        if not self._has(metric):
            raise InputError(f'These matches were not made for "{metric}", or the data does not support it.')
        given = np.asarray(weights)
        draws = np.ascontiguousarray(given, np.int32)
        if draws.ndim != 2 or draws.shape[1] != self.images or draws.min(initial=0) < 0 or np.any(draws != given):
            raise InputError(f"Weights must be whole numbers from 0, of the shape [draws, {self.images}].")
        return draws
