"""The metrics by name. Planning reads this, so it imports no Numba."""

from dataclasses import dataclass

import numpy as np

from ..boxes.detections import Detections
from ..boxes.skeletons import SKELETONS
from ..data.dataset import Dataset
from ..errors import InputError, suggest

# COCO's ranges of area in square pixels, with both ends included.
SIZES = {"all": (0.0, np.inf), "small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, np.inf)}
WIDER_SUBSETS = ("easy", "medium", "hard")


@dataclass(frozen=True)
class Metric:
    label: str
    protocol: str  # the rules by which detections are matched to the truth
    higher_is_better: bool = True
    is_fraction: bool = True
    by_class: bool = True  # a mean over classes, so that `name/class` gives one class's figure
    has_threshold: bool = False  # taken at a score threshold that has to be chosen
    subset: str = "all"  # of the truth: one of SIZES or of WIDER_SUBSETS

    @property
    def plane(self) -> int:
        return list(WIDER_SUBSETS if self.protocol == "wider" else SIZES).index(self.subset)

    def lacks(self, data: Dataset) -> str | None:
        """What the data would need for this metric to have a value, or None if it has all."""
        if missing := self.lacks_labels(data):
            return missing
        extras = data.truth.flat.extras
        if self.protocol == "wider":
            inside = extras["wider_subset"][:, self.plane]
        else:
            inside = (extras["area"] >= SIZES[self.subset][0]) & (extras["area"] <= SIZES[self.subset][1])
        if np.any(inside & ~extras["ignore"]):
            return None
        return "labelled objects" if self.subset == "all" else f"{self.subset} objects"

    def supported_by(self, data: Dataset) -> bool:
        return self.lacks(data) is None

    def lacks_labels(self, data: Dataset, found: Detections | None = None) -> str | None:
        """What the truth, or the detections `found`, would need beside boxes for this metric's matching."""
        if self.protocol not in _NEEDS:
            return None
        extra, need = _NEEDS[self.protocol]
        labels = data.truth.flat.extras.get(extra)
        if labels is None or (extra == "keypoints" and labels.shape[1] not in SKELETONS):
            return need
        if extra == "keypoints" and found and np.shape(found.extras.get(extra, ()))[1:2] != labels.shape[1:2]:
            return f"detections with {labels.shape[1]} keypoints"
        if extra == "track" and found and extra not in found.extras:
            return "detections with track ids"
        return None

    @property
    def needs_tracks(self) -> bool:
        return self.protocol == "tracks"

    @property
    def needs_keypoints(self) -> bool:
        return self.protocol == "keypoints"


_NEEDS = {
    "tracks": ("track", "track ids"),
    "keypoints": ("keypoints", "COCO's 17 or CrowdPose's 14 keypoints"),
    "wider": ("wider_subset", "WIDER FACE's easy, medium and hard subsets"),
    "fddb": ("ellipse", "FDDB's ellipses"),
}

COCO_METRICS = {
    "ap": Metric("AP", "coco"),
    "ap50": Metric("AP50", "coco"),
    "ap75": Metric("AP75", "coco"),
    **{f"ap_{size}": Metric(f"AP, {size} objects", "coco", subset=size) for size in list(SIZES)[1:]},
    "ar1": Metric("AR with 1 box per image", "coco"),
    "ar10": Metric("AR with 10 boxes per image", "coco"),
    "ar": Metric("AR", "coco"),
    **{f"ar_{size}": Metric(f"AR, {size} objects", "coco", subset=size) for size in list(SIZES)[1:]},
}

TRACK_METRICS = {
    name.lower(): Metric(name, "tracks", by_class=False) for name in ("HOTA", "DetA", "AssA", "IDF1", "MOTA", "MOTP")
}

METRICS: dict[str, Metric] = {
    **COCO_METRICS,
    **TRACK_METRICS,
    "mmr": Metric("Log-average miss rate", "crowd", higher_is_better=False),
    "voc_ap": Metric("VOC AP", "voc"),
    "voc07_ap": Metric("VOC 2007 AP", "voc"),
    "f1": Metric("Best F1", "coco", by_class=False, has_threshold=True),
    "jaccard": Metric("Jaccard index", "jaccard", by_class=False, has_threshold=True),
    **{
        f"count_{name.lower()}": Metric(
            f"Count {name}", "coco", higher_is_better=False, is_fraction=False, by_class=False, has_threshold=True
        )
        for name in ("MAE", "RMSE")
    },
    **{f"keypoint_{name.lower()}": Metric(f"Keypoint {name}", "keypoints") for name in ("AP", "AP50", "AP75")},
    **{f"wider_{subset}": Metric(f"WIDER AP, {subset}", "wider", subset=subset) for subset in WIDER_SUBSETS},
    **{
        f"fddb_{score}": Metric(f"FDDB {score} score at 1,000 false positives", "fddb", by_class=False)
        for score in ("discrete", "continuous")
    },
}


def metric_named(name: str) -> Metric:
    """A metric of `METRICS`, or one class's, such as `ap50/person`."""
    base, slash, _ = name.partition("/")
    if base not in METRICS:
        raise InputError(f'There is no metric "{base}". {suggest(base, METRICS)}')
    if slash and not METRICS[base].by_class:
        raise InputError(f'"{base}" is pooled over the classes, so "{name}" has no meaning. Write "{base}".')
    return METRICS[base]
