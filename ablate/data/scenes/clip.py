"""One place, one camera and one crowd, rendered at any moment."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ...boxes.detections import Array
from .backdrop import draw_backdrop
from .camera import Camera
from .crowd import Crowd
from .figures import Looks, draw_figures
from .labels import label_people
from .paint import FINE, draw_polygons
from .props import sample_props

_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.zeros_like(_ANGLES), np.sin(_ANGLES)], axis=1)


@dataclass(frozen=True)
class Frame:
    pixels: Array  # [height, width, 3] uint8 RGB
    people: dict[int, dict[str, Any]]  # the COCO fields of everyone who shows, by their place in the crowd


class Clip:
    def __init__(self, rng: np.random.Generator, size: tuple[int, int]) -> None:
        self.camera = Camera.sample(rng, size)
        self.crowd = Crowd.sample(rng, self.camera)
        self.looks = Looks.sample(rng, len(self.crowd))
        self.backdrop = draw_backdrop(rng, self.camera)
        self.props, self.prop_spots = sample_props(rng, self.camera, self.crowd.starts)
        self.sun, self.shadow = rng.uniform(-1, 1), rng.uniform(0.1, 0.28)
        self.light = _sample_light(rng, size)
        self.noise, self.noise_seed = rng.uniform(2, 8), int(rng.integers(1 << 62))  # grey levels, each way

    def frame(self, seconds: float) -> Frame:
        size, stance = self.camera.size, self.crowd.at(seconds)
        figures = draw_figures(self.camera, stance, self.looks, self.sun)
        canvas = self._with_shadows(np.concatenate([stance.spots, self.prop_spots]))
        owners = np.full(size[::-1], -1, np.int8)
        sprites = [*enumerate(figures.sprites), *((-1, prop) for prop in self.props)]
        for owner, sprite in sorted(sprites, key=lambda entry: -entry[1].depth):
            sprite.paste(canvas, owners, owner)
        return Frame(self._expose(canvas, seconds), label_people(figures, owners, canvas[::FINE, ::FINE, 3]))

    def _with_shadows(self, spots: Array) -> Array:
        centres = np.insert(spots - (0.25 * self.sun, 0), 1, 0, axis=1)
        outlines = self.camera.project(centres[:, None] + _CIRCLE * (0.33 + 0.2 * abs(self.sun), 0, 0.27))
        canvas = self.backdrop.copy()
        draw_polygons(canvas, outlines, [(20, 25, 60)] * len(spots))
        return cv2.addWeighted(canvas, self.shadow, self.backdrop, 1 - self.shadow, 0, dst=canvas)

    def _expose(self, canvas: Array, seconds: float) -> Array:
        """What the sensor records: the canvas at the frame's size, lit, with noise."""
        pixels = cv2.cvtColor(cv2.resize(canvas, self.camera.size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGBA2RGB)
        pixels = cv2.multiply(pixels, self.light, scale=1 / 128)
        rng = np.random.default_rng([self.noise_seed, round(1000 * seconds)])
        grain = rng.bit_generator.random_raw(pixels.size // 8 + 1).view(np.uint8)[: pixels.size].reshape(pixels.shape)
        return cv2.addWeighted(pixels, 1, grain, self.noise / 128, -self.noise)


def _sample_light(rng: np.random.Generator, size: tuple[int, int]) -> Array:
    """[height, width, 3] uint8 gain, where 128 is 1: bright or dim, warm or cool, and uneven across the frame."""
    tint = 1 + rng.uniform(-0.04, 0.07) * np.array([1, 0, -1])
    gain = rng.uniform(0.88, 1.05) * tint * rng.uniform(0.94, 1.06, (3, 4, 1))
    return cv2.resize(np.rint(128 * gain).astype(np.uint8), size, interpolation=cv2.INTER_LINEAR)
