"""MOTA, IDF1, HOTA and their parts from `match_tracks`, on any resampling of the images."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ..boxes.detections import Array
from .figures import share
from .tracks import ALPHAS

CELLS = 1 << 20  # of [couples, thresholds, draws] at a time


@dataclass(frozen=True)
class TrackFigures:
    arrays: Mapping[str, Array]

    def counts(self, weights: Array) -> dict[str, Array]:
        """Each is [draws]. `weights` is [draws, images]."""
        people, boxes = (self._per_image(name) @ weights.T for name in ("people", "tracks"))
        hits, switches, _ = self.arrays["clear"] @ weights.T
        return {"objects": people, "boxes": boxes, "missed": people - hits, "false": boxes - hits, "switches": switches}

    def resampled(self, metric: str, weights: Array) -> Array:
        """[draws], NaN where a draw holds nobody. The matching stays that of the whole clips."""
        counts = self.counts(weights)
        if metric == "mota":
            return 1 - share(counts["missed"] + counts["false"] + counts["switches"], counts["objects"])
        if metric == "motp":
            hits, _, overlap = self.arrays["clear"] @ weights.T
            return share(overlap, hits)
        both = np.where(counts["objects"] > 0, counts["objects"] + counts["boxes"], np.nan)
        if metric == "idf1":
            return 2 * (self.arrays["identified"] @ weights.T) / both
        hits, association = self._hota_sums(weights)
        if metric == "assa":
            return (association / np.maximum(hits, 1)).mean(axis=0)
        return (hits / (both - hits) if metric == "deta" else np.sqrt(association / (both - hits))).mean(axis=0)

    def _per_image(self, name: str) -> Array:
        return np.bincount(self.arrays[name][0], minlength=len(self.arrays["identified"])).astype(float)

    def _hota_sums(self, weights: Array) -> Array:
        """[2, thresholds, draws] the matches, and the sum over them of how well their two tracks agree."""
        image, couple, passed = self.arrays["hota"][:, self.arrays["hota"][2] > 0]
        if not len(image):
            return np.zeros((2, len(ALPHAS), len(weights)))
        used, couple = np.unique(couple, return_inverse=True)
        person, track = self.arrays["couples"][:, used]

        def tally(rows: Array, images: Array, length: int) -> csr_array:
            return csr_array((np.ones(len(rows)), (rows, images)), (length, weights.shape[1]))

        people, tracks = (tally(ids, at, ids.max() + 1) for at, ids in (self.arrays["people"], self.arrays["tracks"]))
        lives = people[person] + tracks[track]
        by_level = tally(couple * len(ALPHAS) + len(ALPHAS) - passed, image, len(used) * len(ALPHAS))
        sums = []
        for draws in np.array_split(weights, min(len(weights), 1 + len(weights) * by_level.shape[0] // CELLS)):
            together = (by_level @ draws.T).reshape(len(used), len(ALPHAS), -1).cumsum(axis=1)  # strictest first
            agreement = together / np.maximum((lives @ draws.T)[:, None] - together, 1)
            sums.append(np.stack([together.sum(axis=0), (together * agreement).sum(axis=0)]))
        return np.concatenate(sums, axis=2)
