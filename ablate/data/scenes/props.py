"""Street furniture. It hides people, and much of it has their size, their colours or something like a head."""

from typing import Any, NamedTuple

import numpy as np

from ...boxes.detections import Array
from .camera import NEAR, WALL, Camera
from .figures import BRIGHT, DARK, SKIN
from .paint import Sprite, draw_capsules, draw_polygons, palette, pick, rectangles

_PALETTES = {
    "bright": BRIGHT,
    "dark": DARK,
    "warm": SKIN,
    "pale": palette("f4f1e8 fdf3c4 e3e8ec"),
    "leaf": palette("4f8a4b 3d7a52 6c9a48"),
    "wood": palette("a9794d 8c6a4f 7d8894 b9a58a"),
}


class _Piece(NamedTuple):
    """In metres from the prop's foot: a capsule between two points, or with no radius a rectangle."""

    colour: str
    x0: float
    y0: float
    x1: float
    y1: float
    radius: float = 0


_PROPS: dict[str, list[tuple[Any, ...]]] = {
    "lamp": [("dark", 0, 0, 0, 3, 0.045), ("dark", 0, 0.05, 0, 0.6, 0.085), ("pale", 0, 3.1, 0, 3.1, 0.18)],
    "post": [("dark", -0.09, 0, 0.09, 1.3), ("bright", -0.09, 0.8, 0.09, 1.2), ("warm", 0, 1.42, 0, 1.42, 0.13)],
    "bin": [("bright", -0.24, 0, 0.24, 0.9), ("dark", -0.24, 0.92, 0.24, 0.92, 0.07), ("pale", 0, 0.5, 0, 0.5, 0.09)],
    "road_sign": [("dark", 0, 0, 0, 1.7, 0.04), ("bright", 0, 1.8, 0, 1.8, 0.27), ("pale", -0.16, 1.76, 0.16, 1.84)],
    "board": [
        ("dark", -0.17, 0, -0.12, 0.9, 0.045),
        ("dark", 0.17, 0, 0.12, 0.9, 0.045),
        ("bright", -0.27, 0.75, 0.27, 1.5),
        ("pale", -0.18, 1.25, 0.18, 1.35),
        ("pale", -0.18, 1.05, 0.08, 1.12),
    ],
    "ticket_machine": [
        ("dark", -0.17, 0, 0.17, 0.8),
        ("bright", 0, 0.95, 0, 1.4, 0.25),
        ("pale", -0.13, 1.15, 0.13, 1.4),
    ],
    "shrub": [("leaf", 0, 0.7, 0, 1.15, 0.28), ("leaf", 0, 1.5, 0, 1.5, 0.17), ("wood", -0.24, 0, 0.24, 0.5)],
    "counter": [("wood", -0.85, 0, 0.85, 0.9), ("bright", -0.85, 0.55, 0.85, 0.7), ("pale", -0.92, 0.9, 0.92, 1)],
}


def sample_props(rng: np.random.Generator, camera: Camera, people: Array) -> tuple[list[Sprite], Array]:
    """The props, and their spots [N, 2]. None stands where one of `people` [M, 2] starts."""
    sprites, spots = [], []
    for kind in rng.choice(list(_PROPS), rng.integers(4, 9)):
        spot = camera.sample_spot(rng, NEAR + 1, WALL - 1)
        if np.linalg.norm(people - spot, axis=1).min() > 0.5:
            sprites.append(_draw(rng, camera, [_Piece(*piece) for piece in _PROPS[kind]], spot))
            spots.append(spot)
    return sprites, np.array(spots).reshape(-1, 2)


def _draw(rng: np.random.Generator, camera: Camera, pieces: list[_Piece], spot: Array) -> Sprite:
    zoom = rng.uniform(0.9, 1.15) * camera.focal / spot[1]
    foot = camera.project(np.array([spot[0], 0, spot[1]]))
    ends = foot + np.array([piece[1:5] for piece in pieces]).reshape(-1, 2, 2) * (zoom, -zoom)
    radii = zoom * np.array([piece.radius for piece in pieces])
    sprite = Sprite.blank(ends.min(axis=(0, 1)) - radii.max(), ends.max(axis=(0, 1)) + radii.max(), spot[1])
    colours = {name: [*pick(rng, _PALETTES[name]), 1] for name in dict.fromkeys(piece.colour for piece in pieces)}
    for piece, own, radius in zip(pieces, ends - (sprite.left, sprite.top), radii, strict=True):
        if radius:
            draw_capsules([sprite.canvas], own[None], radius[None], [colours[piece.colour]])
        else:
            draw_polygons(sprite.canvas, rectangles(own.reshape(1, 4)), [colours[piece.colour]])
    return sprite
