"""The place behind the people: a town square, a shopping hall, a park or the foot of a ski slope."""

from itertools import pairwise

import cv2
import numpy as np

from ...boxes.detections import Array
from .camera import WALL, Camera
from .paint import FINE, draw_capsules, draw_polygons, palette, pick, rectangles

_SKY = palette("a8d4f0 bfe0f2 f6d9c0 cfd8e3")
_PAVING = palette("d3c9b8 c4c6c9 d8c3a5 bfc5bd cdb9ab")
_FLOOR = palette("e2dccf cfd6da d9cdb8 c9d3cb")
_GRASS = palette("a9c58a b7c88f 9fc096")
_SNOW = palette("e9eff6 e2e9f2")
_FACADE = palette("e6c9a0 d9a58b c9d1c0 b5c4d6 e8dcc4 cf9d8f")
_GLASS = palette("6f8fa8 7d98a5 8497b3")
_TRIM = palette("c8695c 5c9a94 d9a94e 6d82b5 9a7aa8")
_LEAF = palette("6f9f63 5c9060 86ab62 c9a552")
_ROCK = palette("9fb1c9 8fa3bf b2bfd2")


class _Stage:
    """Draws in metres, on the ground and on the upright plane where the ground ends."""

    def __init__(self, rng: np.random.Generator, camera: Camera) -> None:
        self.rng, self.camera = rng, camera
        self.canvas = np.empty((FINE * camera.size[1], FINE * camera.size[0], 4), np.uint8)
        self.reach = camera.half_width(WALL) + 2
        self.zoom = camera.focal / WALL
        self.origin = camera.project(np.array([0, 0, WALL]))

    def fill(self, above: Array, ground: Array) -> None:
        height, width = self.canvas.shape[:2]
        cv2.rectangle(self.canvas, (0, 0), (width, height), above.tolist(), cv2.FILLED)
        cv2.rectangle(self.canvas, (0, int(FINE * self.origin[1])), (width, height), ground.tolist(), cv2.FILLED)

    def upright(self, corners: Array, colour: Array) -> None:
        """[N, corners, 2] x and y."""
        draw_polygons(self.canvas, self.origin + corners * (self.zoom, -self.zoom), [colour.tolist()] * len(corners))

    def panels(self, boxes: list[tuple[float, float, float, float]], colour: Array) -> None:
        self.upright(rectangles(np.array(boxes).reshape(-1, 4)), colour)

    def discs(self, centres: Array, radii: Array, colours: Array) -> None:
        ends = (self.origin + centres * (self.zoom, -self.zoom))[:, None].repeat(2, axis=1)
        draw_capsules([self.canvas] * len(ends), ends, self.zoom * radii, colours.tolist())

    def flat(self, corners: Array, colours: Array) -> None:
        """[N, corners, 2] x and z."""
        draw_polygons(self.canvas, self.camera.project(np.insert(corners, 1, 0, axis=2)), colours.tolist())

    def pave(self, colour: Array) -> None:
        side = self.rng.uniform(1.1, 2.2)
        x, z = np.meshgrid(np.arange(-self.reach, self.reach, side), np.arange(WALL - side, 2, -side))
        in_view = np.abs(x + side / 2) < self.camera.half_width(1) * (z + side) + side
        tiles = np.stack([x, z, x + side - 0.04, z + side - 0.05], axis=2)[in_view]
        self.flat(rectangles(tiles), colour * self.rng.uniform(0.96, 1.05, (len(tiles), 1)))

    def trails(self, count: int, width: float, colour: Array) -> None:
        """Strips from the far end of the ground to the camera."""
        far, near = self.rng.uniform(-self.reach, self.reach, count), self.rng.uniform(-4, 4, count)
        x = np.stack([far - width / 2, far + width / 2, near + width / 2, near - width / 2], axis=1)
        corners = np.dstack([x, np.broadcast_to([WALL, WALL, 3, 3], x.shape)])
        self.flat(corners, colour * self.rng.uniform(0.97, 1.02, (count, 1)))

    def spans(self, low: float, high: float) -> list[tuple[float, float]]:
        """The width of the view, cut into pieces of random length."""
        edges = np.cumsum(self.rng.uniform(low, high, int(2 * self.reach / low) + 2)) - self.reach - high
        return [(left, right) for left, right in pairwise(edges) if left < self.reach]

    def shopfront(self, left: float, right: float) -> None:
        panes = np.arange(left + 0.4, right - 1.3, 1.2)
        self.panels([(x, 0.3, x + 1.05, 2.2) for x in panes], pick(self.rng, _GLASS))
        self.panels([(left + 0.25, 2.3, right - 0.25, 2.85)], pick(self.rng, _TRIM))


def _square(stage: _Stage) -> None:
    rng, paving = stage.rng, pick(stage.rng, _PAVING, 5)
    stage.fill(pick(rng, _SKY, 5), 0.92 * paving)
    stage.pave(paving)
    for left, right in stage.spans(3.5, 7):
        top = rng.uniform(3.6, 9)
        facade = pick(rng, _FACADE)
        stage.panels([(left, 0, right, top)], facade)
        stage.panels([(left, top, right, top + 0.3)], 0.75 * facade)
        windows = [(x, y) for x in np.arange(left + 0.6, right - 1, 1.4) for y in np.arange(3.4, top - 1.3, 1.9)]
        stage.panels([(x, y, x + 0.7, y + 1.15) for x, y in windows], pick(rng, _GLASS))
        stage.shopfront(left, right)


def _hall(stage: _Stage) -> None:
    rng, floor, wall = stage.rng, pick(stage.rng, _FLOOR, 5), pick(stage.rng, _FLOOR)
    stage.fill(0.95 * wall, 0.9 * floor)
    stage.pave(floor)
    stage.trails(1, 0.2, (pick(rng, _TRIM) + floor) / 2)
    stage.panels([(-stage.reach, 3.3, stage.reach, 3.7)], 0.75 * wall)
    for left, right in stage.spans(4, 6):
        stage.shopfront(left, right)
        stage.panels([(left + 0.6, 4.3, right - 0.6, 7.5)], pick(rng, _SKY, 4))
        stage.panels([(left - 0.2, 0, left + 0.2, 14)], 0.83 * wall)


def _park(stage: _Stage) -> None:
    rng, grass = stage.rng, pick(stage.rng, _GRASS, 6)
    stage.fill(pick(rng, _SKY, 5), grass)
    stage.trails(8, 1.5, grass)
    stage.trails(2, rng.uniform(2.5, 4), pick(rng, _PAVING, 5) + 12)
    for left, right in stage.spans(2, 4.5):
        x, top = (left + right) / 2, rng.uniform(2.6, 4.5)
        stage.panels([(x - 0.14, 0, x + 0.14, top)], np.array([125, 100, 80]))
        leaves = pick(rng, _LEAF) * np.linspace(0.88, 1.08, 4)[:, None]
        stage.discs(np.array([x, top]) + rng.uniform(-0.8, 0.8, (4, 2)), rng.uniform(0.8, 1.3, 4), leaves)
    stage.panels([(left, 0, right - 1, 0.8) for left, right in stage.spans(4, 9)], 0.75 * grass)


def _slope(stage: _Stage) -> None:
    rng, snow = stage.rng, pick(stage.rng, _SNOW, 3)
    stage.fill(pick(rng, _SKY[:2], 5), snow)
    stage.trails(18, 0.12, snow * (0.92, 0.94, 0.98))
    for left, right in stage.spans(4, 8):
        peak = np.array([(left + right) / 2, rng.uniform(3, 7)])
        flanks = np.array([[[0, 0], [rng.uniform(4, 7), -peak[1]], [-rng.uniform(4, 7), -peak[1]]]])
        stage.upright(peak + flanks, pick(rng, _ROCK, 4))
        stage.upright(peak + 0.35 * flanks, snow + 6)
    tiers = np.array([[[0, 0.7 + y], [0.3 - 0.3 * y, y], [0.3 * y - 0.3, y]] for y in (0, 0.2, 0.4)])
    for left, _ in stage.spans(0.7, 3.5):
        stage.upright((left, 0) + tiers * rng.uniform(1.6, 3), pick(rng, _LEAF[:2]) * (0.75, 0.8, 1))


def draw_backdrop(rng: np.random.Generator, camera: Camera) -> Array:
    """[FINE * height, FINE * width, 4] uint8: RGB, and a spare channel so that sprites can be copied straight in."""
    stage = _Stage(rng, camera)
    (_square, _square, _hall, _hall, _park, _slope)[rng.integers(6)](stage)
    return stage.canvas
