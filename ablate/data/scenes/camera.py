"""A level pinhole camera above flat ground. World axes are in metres: x to the right, y up, z away."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...boxes.detections import Array

ADULT_HEIGHT = 1.75
NEAR, FAR = 5.0, 23.0  # where people start; an adult there is 45% and 10% of the frame's height
WALL = 25.0  # where the ground ends


@dataclass(frozen=True)
class Camera:
    size: tuple[int, int]  # width, height
    focal: float  # pixels
    elevation: float
    horizon: float  # row; negative when the horizon is above the frame

    @classmethod
    def sample(cls, rng: np.random.Generator, size: tuple[int, int]) -> Self:
        focal, elevation = 0.45 * size[1] * NEAR / ADULT_HEIGHT, rng.uniform(2.3, 3.8)
        nearest_feet = size[1] * rng.uniform(0.98, 1.1)
        return cls(size, focal, elevation, nearest_feet - focal * elevation / NEAR)

    def project(self, points: Array) -> Array:
        """[..., 3] world points to [..., 2] image points, with (0, 0) at the top left corner of the first pixel."""
        zoom = self.focal / points[..., 2]
        x = self.size[0] / 2 + zoom * points[..., 0]
        return np.stack([x, self.horizon + zoom * (self.elevation - points[..., 1])], axis=-1)

    def half_width(self, depth: float) -> float:
        """Metres from the middle of the view to its edge."""
        return self.size[0] / 2 * depth / self.focal

    def sample_spot(self, rng: np.random.Generator, near: float = NEAR, far: float = FAR) -> Array:
        """(x, z) on the ground in view. Even in log depth, so the image is denser towards the horizon."""
        depth = near * (far / near) ** rng.random()
        return np.array([rng.uniform(-1, 1) * self.half_width(depth), depth])
