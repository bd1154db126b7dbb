"""Putting a model's scores on the scale that the other members of an ensemble use."""

import numpy as np

from .detections import Detections

Curve = tuple[tuple[float, float], ...]  # points of (own score, calibrated score); both rise


def calibrate(found: Detections, curve: Curve | None) -> Detections:
    """Linear between the curve's points, and level past its ends."""
    return found if curve is None else found.but(scores=np.interp(found.scores, *np.transpose(curve)))
