"""Scoring in two steps: `match` once, then read any figure from the `Matches`, on any resampling of the images."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from ..boxes.detections import Array, Detections, DetectionSet
from ..data.dataset import Dataset
from ..errors import InputError, suggest
from . import figures
from .catalog import METRICS, metric_named
from .precision import average_precision
from .protocols import IOU_THRESHOLDS, PROTOCOLS, Scene
from .ranked import Ranked
from .sweeps import FDDB_FALSE_POSITIVES, Sweep, sweep_of

if TYPE_CHECKING:
    from .track_figures import TrackFigures

_ONE_THRESHOLD = {"ap50": 0, "ap75": 5, "keypoint_ap50": 0, "keypoint_ap75": 5}  # indices into IOU_THRESHOLDS
_BOXES_PER_IMAGE = {"ar1": 1, "ar10": 10}


def match(truth: Dataset, detections: DetectionSet, metric: str | Iterable[str] | None = None) -> "Matches":
    """Matches for every metric that the data and the detections support, or only for `metric`. Nothing is capped.

    `detections` has the truth's images in the truth's order, and its labels index `truth.classes`. A tracker's
    output, which has the extra `bridged`, gets the tracking metrics too, and is counted whole: no threshold follows it.
    """
    scene = Scene.of(truth, detections)
    found, real = scene.detections, scene.truth
    tracked = "bridged" in found.flat.extras
    usual = [name for name, kind in METRICS.items() if tracked or not kind.needs_tracks]
    names = usual if metric is None else [metric] if isinstance(metric, str) else metric
    arrays = {
        "tracked": np.array(tracked),
        "class_names": np.frombuffer(json.dumps([category.name for category in truth.classes]).encode(), np.uint8),
        "labelled": truth.labelled,
        "image": scene.image,
        "label": found.flat.labels[scene.order].astype(np.min_scalar_type(len(truth.classes))),
        "score": found.flat.scores[scene.order],
        "truth_image": np.repeat(np.arange(len(real), dtype=np.int32), real.counts),
        "truth_label": real.flat.labels,
    }
    for protocol, name in {metric_named(name).protocol: name for name in names}.items():
        missing = metric_named(name).lacks_labels(truth, found.flat)
        if missing is None:
            arrays |= {f"{protocol}.{part}": values for part, values in PROTOCOLS[protocol](scene).items()}
        elif metric is not None:
            raise InputError(f'The metric "{name}" needs {missing}. Supply them, or choose another metric.')
    return Matches(arrays)


def as_tracked(tracks: DetectionSet) -> DetectionSet:
    """Marks any tracker's output as such. Its scores are made positive, so that the threshold 0 keeps every box."""
    flat = tracks.flat
    extras = {"bridged": np.zeros(len(flat), bool)} | flat.extras
    return replace(tracks, flat=Detections(flat.boxes, np.maximum(flat.scores, 1e-6), flat.labels, extras))


class Matches:
    """The verdict on every detection, best first, and the image that it belongs to.

    F1, the counting errors and the Jaccard index are taken at the score threshold that is best on the images scored.
    For a held-out figure, pass in the `thresholds()` of other images.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = dict(arrays)
        self._planes: dict[tuple[str, int], Ranked] = {}
        self._sweeps: dict[str, Sweep] = {}
        self.labelled: Array = self._arrays["labelled"]  # [images, classes]
        self.images = len(self.labelled)
        self.class_names: list[str] = json.loads(self._arrays["class_names"].tobytes())

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays)

    def to_arrays(self) -> dict[str, Array]:
        return dict(self._arrays)

    @property
    def metrics(self) -> list[str]:
        """Those that can be read from these matches."""
        return [name for name, metric in METRICS.items() if f"{metric.protocol}.counted" in self._arrays]

    @property
    def once(self) -> Array:
        """[1, images] the weights that count each image once."""
        return np.ones((1, self.images), np.int32)

    def summary(
        self, metrics: Iterable[str] | None = None, thresholds: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        """The figures of `metrics`, or all that were matched for. Those that the data leaves undefined are left out."""
        names = self.metrics if metrics is None else metrics
        values = {name: float(self.resampled(name, self.once, (thresholds or {}).get(name))[0]) for name in names}
        return {name: value for name, value in values.items() if not np.isnan(value)}

    def thresholds(self, weights: ArrayLike | None = None) -> dict[str, float]:
        """The best score threshold for each metric that has one, on all images or on `weights` [images]."""
        best = {}
        for name in (name for name in self.metrics if METRICS[name].has_threshold):
            sweep = self.sweep(name)
            (draw,) = self.once if weights is None else self._checked(name, np.asarray(weights)[None])
            thresholds = sweep.thresholds()
            index = self._best(name, sweep.ratios(draw, sweep.kept(thresholds)))
            best[name] = float(str(thresholds[index]))  # the shortest decimal that gives the same float32
        return best

    def resampled(self, metric: str, weights: ArrayLike, threshold: float | None = None) -> Array:
        """[draws] the metric on the images that each row of `weights` [draws, images] holds, as often as it says.

        A draw on which it is undefined gives NaN. Where scores tie, the copies of a detection stay together.
        """
        name, slash, class_name = metric.partition("/")
        if metric_named(metric).needs_tracks:
            return self.tracks.resampled(name, self._checked(name, weights))
        if not metric_named(metric).by_class:
            return self._pooled(name, self._checked(name, weights), threshold)
        values = self.by_class(name, weights)
        if not slash:
            return figures.share(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))
        if class_name not in self.class_names:
            raise InputError(f'There is no class "{class_name}". {suggest(class_name, self.class_names)}')
        return values[:, self.class_names.index(class_name)]

    def by_class(self, metric: str, weights: ArrayLike) -> Array:
        """[draws, classes] each class's figure; NaN where a draw holds none of its objects."""
        draws, kind = self._checked(metric, weights), METRICS[metric]
        ranked = self.ranked(kind.protocol, kind.plane)
        if kind.protocol == "crowd":
            return figures.log_average_miss_rate(ranked, draws, draws @ self.labelled.astype(float))
        if kind.protocol == "voc":
            return figures.envelope_precision(ranked, draws, eleven_points=metric == "voc07_ap")
        if kind.protocol == "wider":
            return figures.envelope_precision(ranked, draws, levels=figures.wider_levels(ranked.score))
        if metric.startswith("ar"):
            allowed = self._places <= _BOXES_PER_IMAGE[metric] if metric in _BOXES_PER_IMAGE else None
            return figures.average_recall(ranked, len(IOU_THRESHOLDS), draws, allowed)
        only = _ONE_THRESHOLD.get(metric)
        return average_precision(ranked, range(len(IOU_THRESHOLDS)) if only is None else range(only, only + 1), draws)

    def count_bias(self, threshold: float) -> float:
        """The mean of detections minus objects per image, at this score threshold."""
        return float(self._pooled("count_bias", self.once, threshold)[0])

    def ranked(self, protocol: str, plane: int = 0) -> Ranked:
        if (protocol, plane) not in self._planes:
            arrays, (rows, starts, image, score) = self._arrays, self._by_class
            hit, excused, counted = (arrays[f"{protocol}.{name}"][plane] for name in ("hit", "excused", "counted"))
            truths = arrays["truth_image"], arrays["truth_label"], counted
            self._planes[protocol, plane] = Ranked(starts, image, score, hit[rows], excused[rows], *truths)
        return self._planes[protocol, plane]

    def sweep(self, metric: str) -> Sweep:
        if metric not in self._sweeps:
            sweep = sweep_of(metric, self._arrays)
            self._sweeps[metric] = replace(sweep, grid=np.zeros(1)) if self._arrays.get("tracked") else sweep
        return self._sweeps[metric]

    @cached_property
    def tracks(self) -> "TrackFigures":
        from .track_figures import TrackFigures

        own = {name.removeprefix("tracks."): rows for name, rows in self._arrays.items() if name.startswith("tracks.")}
        return TrackFigures(own)

    def objects(self, protocol: str) -> Array:
        """[images] how many truths are to be found in each."""
        return np.bincount(self._arrays["truth_image"][self._arrays[f"{protocol}.counted"][0]], minlength=self.images)

    def _pooled(self, metric: str, draws: Array, threshold: float | None) -> Array:
        sweep = self.sweep(metric)
        kept = sweep.kept(sweep.thresholds() if threshold is None else np.array([threshold]))
        if metric.startswith("fddb"):
            curves = (sweep.sums(draw, kept) for draw in draws)
            found = [np.max(faces[false <= FDDB_FALSE_POSITIVES], initial=0) for faces, false in curves]
            return figures.share(np.array(found), draws @ self.objects("fddb"))
        curves = (sweep.ratios(draw, kept) for draw in draws)
        values = np.array([curve[self._best(metric, curve) if threshold is None else 0] for curve in curves])
        return np.sqrt(values) if metric == "count_rmse" else values

    @staticmethod
    def _best(metric: str, curve: Array) -> int:
        return int(np.fmax(curve if METRICS[metric].higher_is_better else -curve, -np.inf).argmax())  # NaN loses

    @cached_property
    def _by_class(self) -> tuple[Array | slice, Array, Array, Array]:
        label, classes = self._arrays["label"], len(self.class_names)
        rows = np.argsort(label, kind="stable") if classes > 1 else slice(None)
        starts = np.searchsorted(label[rows], np.arange(classes + 1, dtype=label.dtype))
        return rows, starts, self._arrays["image"][rows], self._arrays["score"][rows]

    @cached_property
    def _places(self) -> Array:
        """Each detection's place among those of its image and class, from 1."""
        ranked = self.ranked("coco")
        cell = ranked.label * np.int64(self.images) + ranked.image
        return figures.running_sums(cell, np.ones(len(cell)), np.zeros(self.labelled.size))

    def _checked(self, metric: str, weights: ArrayLike) -> Array:
        if metric not in self.metrics:
            raise InputError(f'These matches were not made for "{metric}", or the data does not support it.')
        given = np.asarray(weights)
        draws = np.ascontiguousarray(given, np.int32)
        whole = draws is given or np.array_equal(draws, given)
        if not (whole and draws.ndim == 2 and draws.shape[1] == self.images and draws.min(initial=0) >= 0):
            raise InputError(f"Weights must be whole numbers from 0, of the shape [draws, {self.images}].")
        return draws
