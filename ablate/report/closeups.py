"""The costly views, made for the featured recipes alone: curves, parts of the data, and kinds of error."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..analysis.winners import stored_matches
from ..boxes.detections import Array
from ..data.dataset import Dataset
from ..data.readers.labels import counted
from ..metrics.catalog import SIZES, metric_named
from ..metrics.diagnosis import error_counts, miss_rate_curve, precision_recall_curve
from ..metrics.figures import share
from ..study.trials import Trial
from .charts import Axis, Plot, Series
from .recipes import RecipeRow, Recipes

MAX_SEEDS = 3
MAX_OBJECTS = 200_000  # scored for one recipe, over its seeds: about a second's work
MAX_PARTS = 12  # cameras, or classes


@dataclass(frozen=True)
class Parts:
    """One way to divide the validation set."""

    title: str
    metric: str
    unit: str  # what `counts` counts
    counts: dict[str, int]  # by the name of each part
    members: Array | None = None  # [parts, images] bool, where the parts are sets of images


@dataclass(frozen=True)
class Seen:
    """What one trial shows."""

    trial: Trial
    threshold: float  # the score from which its F1 is best
    precision_recall: tuple[Array, Array]
    miss_rate: tuple[Array, Array]
    parts: list[Array]  # a figure for each part of each division; NaN where it has none
    errors: dict[str, Array]  # [images] counts of each kind


@dataclass(frozen=True)
class Closeup:
    """Means over a recipe's first few successful seeds."""

    row: RecipeRow
    seeds: list[Seen]

    def figures(self, division: int) -> list[float | None]:
        values = np.array([seen.parts[division] for seen in self.seeds])
        means = share(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))
        return [float(mean) if np.isfinite(mean) else None for mean in means]

    def count(self, kind: str) -> float:
        return float(np.mean([seen.errors[kind].sum() for seen in self.seeds]))


def divisions(val: Dataset, metric: str) -> list[Parts]:
    """Those that have more than one part."""
    objects = val.objects
    areas, counts = objects.flat.extras["area"], objects.counts
    sizes = {size: int(np.sum((areas >= low) & (areas <= high))) for size, (low, high) in list(SIZES.items())[1:]}

    # Thirds of the objects, not of the images, so that no part rests on a handful of boxes.
    cuts = np.unique(np.quantile(np.repeat(counts, counts), [1 / 3, 2 / 3], method="lower"))
    band = np.searchsorted(cuts, counts)
    crowding = {}
    for inside in (band == index for index in np.unique(band)):
        low, high = counts[inside].min(), counts[inside].max()
        crowding[f"{low} to " * bool(low < high) + counted(int(high), "object")] = inside

    cameras = np.array([image.camera or "(none)" for image in val.images])
    by_camera = {name: cameras == name for name, _ in sorted(Counter(cameras.tolist()).most_common(MAX_PARTS))}
    labels = Counter(objects.flat.labels.tolist()).most_common(MAX_PARTS)
    class_metric = metric.partition("/")[0] if metric_named(metric).by_class else "ap"

    def of_images(title: str, parts: dict[str, Array]) -> Parts:
        images = {name: int(inside.sum()) for name, inside in parts.items()}
        return Parts(title, metric, "image", images, np.array(list(parts.values())))

    found = [
        Parts("Object size", "ap", "object", {size: count for size, count in sizes.items() if count}),
        of_images("Crowding", crowding),
        of_images("Camera", by_camera),
        Parts("Class", class_metric, "object", {val.classes[label].name: count for label, count in labels}),
    ]
    return [parts for parts in found if len(parts.counts) > 1]


def look_at(row: RecipeRow, val: Dataset, divided: list[Parts]) -> Closeup:
    seeds = int(np.clip(MAX_OBJECTS // len(val.truth.flat), 1, MAX_SEEDS))
    return Closeup(row, [_look(each.trial, each.metrics, val, divided) for each in row.succeeded[:seeds]])


def curve_plots(closeups: list[Closeup], recipes: Recipes) -> list[Plot]:
    def series(curve: str) -> list[Series]:
        lines = []
        for closeup in reversed(closeups):
            row, (x, y) = closeup.row, np.mean([getattr(seen, curve) for seen in closeup.seeds], axis=0)
            if points := [(a, b) for a, b in zip(x.tolist(), y.tolist(), strict=True) if np.isfinite(b)]:
                lines.append(Series(points, recipes.colour(row), f"{row.name} {row.label}"))
        return lines

    recall, precision, missed = (Axis.linear([0, 1], title) for title in ("Recall", "Precision", "Miss rate"))
    false_boxes = Axis.log([0.001, 10], "False boxes per image, log scale")
    return [
        Plot("Precision against recall (higher is better)", recall, precision, series("precision_recall")),
        Plot("Miss rate against false boxes (lower is better)", false_boxes, missed, series("miss_rate")),
    ]


def _look(trial: Trial, metrics: dict[str, float], val: Dataset, divided: list[Parts]) -> Seen:
    matches = stored_matches(trial)
    thresholds = matches.thresholds()

    def figures(parts: Parts) -> Array:
        if parts.members is not None:
            return matches.resampled(parts.metric, parts.members, thresholds.get(parts.metric))
        if parts.title == "Class":
            by_class = dict(zip(matches.class_names, matches.by_class(parts.metric, matches.once)[0], strict=True))
            return np.array([by_class[name] for name in parts.counts])
        return np.array([metrics.get(f"ap_{size}", np.nan) for size in parts.counts])

    return Seen(
        trial,
        thresholds["f1"],
        precision_recall_curve(matches),
        miss_rate_curve(matches),
        [figures(parts) for parts in divided],
        error_counts(val, trial.detections("val"), thresholds["f1"]),
    )
