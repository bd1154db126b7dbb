"""Who stands or walks where: queues, clusters, companions and passers-by."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...boxes.detections import Array
from .camera import FAR, NEAR, WALL, Camera

PERSONAL_SPACE = 0.42  # metres between people at the start
_STEP_CYCLE = 1.4  # metres per two steps


def _direction(heading: Array | float) -> Array:
    """[..., 2] unit (x, z). Heading 0 is to the right, and pi / 2 away from the camera."""
    return np.stack([np.cos(heading), np.sin(heading)], axis=-1)


@dataclass(frozen=True)
class Stance:
    """Everyone at one moment."""

    spots: Array  # [N, 2] x, z
    facing: Array  # [N, 2] unit x, z
    phase: Array  # [N] radians through the step cycle
    stride: Array  # [N] radians that a thigh swings each way


@dataclass(frozen=True)
class Crowd:
    """Walkers follow wide circles, so a clip of any length stays crowded and nobody jumps. The others sway."""

    starts: Array  # [N, 2] x, z
    headings: Array  # [N]
    speeds: Array  # [N] metres per second; 0 for those who stand
    turns: Array  # [N] the circle's radius; negative turns right
    phases: Array  # [N]

    def __len__(self) -> int:
        return len(self.starts)

    @classmethod
    def sample(cls, rng: np.random.Generator, camera: Camera) -> Self:
        wanted = rng.integers(11, 25)
        people: list[tuple[float, float, float, float, float]] = []
        group = _queue
        while len(people) < wanted:
            spots, headings, speed = group(rng, camera)
            turn = rng.uniform(3, 8) * rng.choice([-1, 1])
            for (x, z), heading in zip(spots.tolist(), headings.tolist(), strict=True):
                is_free = all((x - other[0]) ** 2 + (z - other[1]) ** 2 > PERSONAL_SPACE**2 for other in people)
                if is_free and NEAR <= z <= FAR and abs(x) < camera.half_width(z) + 0.1:
                    people.append((x, z, heading, speed, turn))
            group = (_queue, _cluster, *[_walkers] * 8)[rng.integers(10)]
        x, z, headings, speeds, turns = np.array(people[:wanted]).T
        # Tighten each circle until it stays between the camera and the wall.
        inward = np.sign(turns) * np.cos(headings)
        room = np.minimum((z - NEAR + 0.7) / (1.001 - inward), (WALL - 0.7 - z) / (1.001 + inward))
        turns = np.sign(turns) * np.minimum(np.abs(turns), room)
        return cls(np.stack([x, z], axis=1), headings, speeds, turns, rng.uniform(0, 2 * np.pi, wanted))

    def at(self, seconds: float) -> Stance:
        walked, stands = self.speeds * seconds, self.speeds == 0
        headings = self.headings + walked / self.turns
        around = _direction(headings - np.pi / 2) - _direction(self.headings - np.pi / 2)
        sway = stands * (np.sin(self.phases + 0.9 * seconds) - np.sin(self.phases))
        spots = self.starts + self.turns[:, None] * around + 0.08 * sway[:, None] * _direction(self.headings)
        phase = self.phases + 2 * np.pi * walked / _STEP_CYCLE + 0.7 * seconds * stands
        return Stance(spots, _direction(headings + 0.35 * sway), phase, 0.12 + 0.22 * self.speeds)


# Each kind of group gives its members' spots [N, 2] and headings [N], and their common speed.


def _queue(rng: np.random.Generator, camera: Camera) -> tuple[Array, Array, float]:
    """Runs at a slant to the line of sight, so that each person hides part of the next."""
    count, first = rng.integers(4, 8), camera.sample_spot(rng, far=13)
    away = np.arctan2(first[1], first[0]) + rng.choice([-1, 1]) * rng.uniform(0.2, 0.8)
    spots = first + np.cumsum(rng.uniform(0.5, 0.8, count))[:, None] * _direction(away)
    heading = away + np.pi * (rng.random() < 0.7)
    return spots + rng.normal(0, 0.07, (count, 2)), heading + rng.normal(0, 0.45, count), 0.0


def _cluster(rng: np.random.Generator, camera: Camera) -> tuple[Array, Array, float]:
    """A ring of people who face each other."""
    count = rng.integers(3, 5)
    angles = 2 * np.pi * (np.arange(count) / count + rng.random()) + rng.normal(0, 0.15, count)
    return camera.sample_spot(rng) + (0.12 * count + 0.1) * _direction(angles), angles + np.pi, 0.0


def _walkers(rng: np.random.Generator, camera: Camera) -> tuple[Array, Array, float]:
    """One to three abreast."""
    count, heading = (1, 1, 1, 2, 2, 3)[rng.integers(6)], rng.uniform(0, 2 * np.pi)
    spots = camera.sample_spot(rng) + 0.6 * np.arange(count)[:, None] * _direction(heading + np.pi / 2)
    return spots, np.full(count, heading), rng.uniform(0.7, 1.5)
