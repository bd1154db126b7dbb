"""The user's present models, on the same images as the model that the study ships."""

from typing import Any

from ..boxes.detections import DetectionSet
from ..data.dataset import Dataset
from ..metrics.matches import match
from .held_out import HeldOut, figures_of

Baseline = dict[str, DetectionSet]  # by split


def compare_baselines(
    baselines: dict[str, Baseline], scored: dict[str, Dataset], metric: str, shipped: HeldOut | None
) -> list[dict[str, Any]]:
    split = "test" if "test" in scored else "val"
    rows = []
    for name, detections in baselines.items():
        on_val = match(scored["val"], detections["val"])
        held_out = HeldOut.of(scored[split], [(None, detections[split], on_val.thresholds())], metric)
        rows.append(
            {
                "name": name,
                "metrics": figures_of(on_val, metric),
                "held_out": held_out.figures,
                "gain": shipped and shipped.gain_over(held_out).as_json(),
            }
        )
    return rows
