"""The tracker's presets, and the defaults that they fill in. The settings themselves are `recipe.Track`."""

import math

from ..recipe import Track

PRESETS = {
    "tuned": Track(
        second_pass=True, low_score=0.1, iou=0.2, max_gap=1.0, min_hits=3, min_length=0.3, bridge=True, smooth=True
    ),
    "sort": Track(
        second_pass=False, low_score=0.1, iou=0.3, max_gap=0.0, min_hits=3, min_length=0.0, bridge=False, smooth=True
    ),
}
# For `min_score: auto`, where nothing tells the detector's best threshold. SORT takes every box that it is given.
BLIND_SCORES = {"tuned": 0.4, "sort": -math.inf}


def resolve_track(given: Track) -> Track:
    """All but `min_score: auto`, which takes a detector."""
    preset = given.preset or "tuned"
    track = PRESETS[preset].but(preset=preset, min_score="auto").but(**given.model_dump(exclude_none=True))
    return track if track.second_pass else track.but(low_score=None)


def with_threshold(track: Track, best_f1_score: float | None) -> Track:
    return track.but(min_score=best_f1_score) if track.min_score == "auto" and best_f1_score is not None else track


def laid_over(base: Track | None, changes: Track) -> Track:
    """Naming a preset starts afresh from it."""
    return changes if base is None or changes.preset else base.but(**changes.model_dump(exclude_none=True))
