"""The metrics by name. Planning reads this, so it imports no Numba."""

from dataclasses import dataclass

import numpy as np

from ..data.dataset import Dataset
from ..errors import InputError, suggest

# COCO's ranges of area in square pixels, with both ends included.
SIZES = {"all": (0.0, np.inf), "small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, np.inf)}
WIDER_SUBSETS = ("easy", "medium", "hard")
KEYPOINT_COUNTS = (17, 14)  # COCO's and CrowdPose's skeletons, whose tolerances are published


@dataclass(frozen=True)
class Metric:
    label: str
    protocol: str  # the rules by which detections are matched to the truth
    higher_is_better: bool = True
    is_fraction: bool = True
    by_class: bool = True  # a mean over classes, so that `name/class` gives one class's figure
    size: str = "all"

    def lacks(self, data: Dataset) -> str | None:
        """What the data would need for this metric, or None if it has all."""
        flat = data.truth.flat
        if self.protocol in _NEEDS:
            extra, need = _NEEDS[self.protocol]
            if extra not in flat.extras or (
                extra == "keypoints" and flat.extras[extra].shape[1] not in KEYPOINT_COUNTS
            ):
                return need
        low, high = SIZES[self.size]
        if not np.any(~flat.extras["ignore"] & (flat.extras["area"] >= low) & (flat.extras["area"] <= high)):
            return "labelled objects" if self.size == "all" else f"{self.size} objects"
        return None

    def supported_by(self, data: Dataset) -> bool:
        return self.lacks(data) is None


_NEEDS = {
    "keypoints": ("keypoints", "COCO's 17 or CrowdPose's 14 keypoints"),
    "wider": ("wider_subset", "WIDER FACE's easy, medium and hard subsets"),
    "fddb": ("ellipse", "FDDB's ellipses"),
}

COCO_METRICS = {
    "ap": Metric("AP", "coco"),
    "ap50": Metric("AP50", "coco"),
    "ap75": Metric("AP75", "coco"),
    **{f"ap_{size}": Metric(f"AP, {size} objects", "coco", size=size) for size in list(SIZES)[1:]},
    "ar1": Metric("AR with 1 box per image", "coco"),
    "ar10": Metric("AR with 10 boxes per image", "coco"),
    "ar": Metric("AR", "coco"),
    **{f"ar_{size}": Metric(f"AR, {size} objects", "coco", size=size) for size in list(SIZES)[1:]},
}

METRICS: dict[str, Metric] = {
    **COCO_METRICS,
    "mmr": Metric("Log-average miss rate", "crowd", higher_is_better=False),
}


def metric_named(name: str) -> Metric:
    """A metric of `METRICS`, or one class's, such as `ap50/person`."""
    base, slash, _ = name.partition("/")
    if base not in METRICS:
        raise InputError(f'There is no metric "{base}". {suggest(base, METRICS)}')
    if slash and not METRICS[base].by_class:
        raise InputError(f'"{base}" is pooled over the classes, so "{name}" has no meaning. Write "{base}".')
    return METRICS[base]
