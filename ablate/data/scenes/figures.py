"""Dress the skeletons in capsules, and draw each person as a sprite."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from ...boxes.detections import Array
from .camera import Camera
from .crowd import Stance
from .paint import Sprite, draw_capsules, palette
from .skeleton import INDEX, KEYPOINTS, pose


class Part(IntEnum):
    HEAD = 1
    TRUNK = 2
    LEFT_ARM = 3
    RIGHT_ARM = 4
    LEFT_LEG = 5
    RIGHT_LEG = 6
    LUGGAGE = 7


class _Capsule(NamedTuple):
    start: str
    stop: str
    radius: float  # metres
    cloth: str
    part: Part
    lift: float = 0  # metres towards the camera, for the order of drawing only
    option: str = ""  # drawn only on those who wear this


def _side(side: str, arm: Part, leg: Part) -> list[_Capsule]:
    capsules = [
        _Capsule("hip", "knee", 0.088, "trousers", leg, -0.5),
        _Capsule("knee", "ankle", 0.066, "shin", leg, -0.55),
        _Capsule("ankle", "toe", 0.055, "shoes", leg, -0.3),
        _Capsule("waist", "hem", 0.125, "top", Part.TRUNK, -0.05, "coat"),
        _Capsule("chest", "waist", 0.118, "top", Part.TRUNK),
        _Capsule("shoulder", "elbow", 0.06, "sleeve", arm, 0.02),
        _Capsule("elbow", "wrist", 0.05, "forearm", arm, 0.02),
        _Capsule("wrist", "wrist", 0.054, "skin", arm, 0.1),
        _Capsule("eye", "eye", 0.014, "eyes", Part.HEAD, 0.32),
        _Capsule("bag", "bag", 0.11, "luggage", Part.LUGGAGE, 0, f"{side}_bag"),
    ]
    return [capsule._replace(start=f"{side}_{capsule.start}", stop=f"{side}_{capsule.stop}") for capsule in capsules]


_CAPSULES = [
    *_side("left", Part.LEFT_ARM, Part.LEFT_LEG),
    *_side("right", Part.RIGHT_ARM, Part.RIGHT_LEG),
    _Capsule("neck", "head", 0.05, "skin", Part.TRUNK, 0.1),
    _Capsule("collar", "belly", 0.04, "accent", Part.TRUNK, 0, "open_jacket"),
    _Capsule("pack_top", "pack_base", 0.125, "luggage", Part.LUGGAGE, 0, "backpack"),
    _Capsule("hair", "nape", 0.105, "hair", Part.TRUNK, 0.13, "long_hair"),
    _Capsule("hair", "hair", 0.125, "hair", Part.HEAD, 0.35),
    _Capsule("face", "face", 0.102, "skin", Part.HEAD, 0.365),
    _Capsule("crown", "peak", 0.045, "accent", Part.HEAD, 0.4, "cap"),
    _Capsule("crown", "crown", 0.075, "accent", Part.HEAD, 0.45, "cap"),
]
_ENDS = np.array([(INDEX[capsule.start], INDEX[capsule.stop]) for capsule in _CAPSULES])
_RADII, _PARTS, _LIFTS = np.array([(capsule.radius, capsule.part, capsule.lift) for capsule in _CAPSULES]).T
_OPTIONS = {"": 1, "coat": 0.25, "left_bag": 0.1, "right_bag": 0.1, "open_jacket": 0.4, "backpack": 0.2}
_OPTIONS |= {"long_hair": 0.3, "cap": 0.15}

BRIGHT = palette("d7263d f46036 e9a820 1b998b 2e86de 6a4c93 c2185b 2a9d4b 1d3557 0b7a99 8d2b2b 33363f e86a92 f2efe6")
DARK = palette("1f2a44 2b2d33 34507a 4a3b30 3d4a3a 232326 5a5f6b 2c4a6e 6b2737 8a7352")
SKIN = palette("f6d0b1 eab98f d9a066 b97a4b 8d5a36 68422a")
_HAIR = palette("18130f 18130f 2e1f16 4a2f1b 7a4a21 b98a3c 8f3b1b 8c8c90")


@dataclass(frozen=True)
class Figures:
    """The people of one frame, before anything hides them."""

    sprites: list[Sprite]
    keypoints: Array  # [N, 17, 2] frame pixels
    turned_away: Array  # [N, 17] bool: points of the face on the far side of the head


@dataclass(frozen=True)
class Looks:
    """What stays the same about each person through a clip."""

    builds: Array  # [N, 2] width and height, relative to an adult's
    elbow_bends: Array  # [N, 2] radians
    colours: Array  # [N, capsules, 3]
    worn: Array  # [N, capsules] bool

    @classmethod
    def sample(cls, rng: np.random.Generator, count: int) -> Self:
        def choose(colours: Array, spread: float = 14) -> Array:
            return colours[rng.integers(len(colours), size=count)] + rng.uniform(-spread, spread, (count, 3))

        def sometimes(share: float, rare: Array, usual: Array) -> Array:
            return np.where(rng.random((count, 1)) < share, rare, usual)

        top, trousers, skin = choose(BRIGHT), choose(DARK, 8), choose(SKIN, 5)
        sleeve = sometimes(0.15, choose(BRIGHT), 0.8 * top)
        cloths = {"top": top, "trousers": trousers, "skin": skin, "sleeve": sleeve, "eyes": 0.2 * skin}
        cloths |= {"shin": sometimes(0.12, skin, trousers), "forearm": sometimes(0.25, skin, sleeve)}
        cloths |= {"shoes": sometimes(0.2, choose(BRIGHT), 0.5 * choose(DARK)), "hair": choose(_HAIR, 5)}
        cloths |= {"accent": choose(BRIGHT), "luggage": 0.8 * choose(BRIGHT)}
        options = {option: rng.random(count) < share for option, share in _OPTIONS.items()}
        heights = np.where(rng.random(count) < 0.06, rng.uniform(0.72, 0.85, count), rng.uniform(0.9, 1.06, count))
        return cls(
            builds=np.stack([heights * rng.uniform(1, 1.2, count), heights], axis=1),
            elbow_bends=np.where(rng.random((count, 2)) < 0.2, 1.7, 0.3) * rng.uniform(0.6, 1.3, (count, 2)),
            colours=np.stack([cloths[capsule.cloth] for capsule in _CAPSULES], axis=1),
            worn=np.stack([options[capsule.option] for capsule in _CAPSULES], axis=1),
        )


def draw_figures(camera: Camera, stance: Stance, looks: Looks, sun: float) -> Figures:
    """`sun` is from -1 (light from the left) to 1."""
    world = pose(stance, looks.elbow_bends, looks.builds)
    image = camera.project(world)
    depths = stance.spots[:, 1]
    offsets = world[..., [0, 2]] - stance.spots[:, None]  # [N, POINTS, 2] from the body's axis
    sight = stance.spots / np.linalg.norm(stance.spots, axis=1, keepdims=True)
    nearness = -(offsets * sight[:, None]).sum(axis=2)
    turned_away = nearness[:, : len(KEYPOINTS)] < -0.02
    turned_away[:, INDEX["left_shoulder"] :] = False

    ends = image[:, _ENDS]  # [N, capsules, 2, 2]
    radii = _RADII * (looks.builds.mean(axis=1) * camera.focal / depths)[:, None]
    capsule_nearness = nearness[:, _ENDS].mean(axis=2)
    shade = 1 + 0.45 * sun * offsets[:, _ENDS, 0].mean(axis=2) + 0.3 * capsule_nearness
    colours = np.dstack([looks.colours * shade[..., None], np.broadcast_to(_PARTS, shade.shape)])
    lows, highs = (ends.min(axis=2) - radii[..., None]).min(axis=1), (ends.max(axis=2) + radii[..., None]).max(axis=1)
    sprites = list(map(Sprite.blank, lows.tolist(), highs.tolist(), depths.tolist()))
    ends -= np.array([(sprite.left, sprite.top) for sprite in sprites])[:, None, None]

    back_to_front = np.argsort(capsule_nearness + _LIFTS, axis=1, kind="stable")
    people, places = np.nonzero(np.take_along_axis(looks.worn, back_to_front, axis=1))
    drawn = people, back_to_front[people, places]
    canvases = [sprites[person].canvas for person in people.tolist()]
    draw_capsules(canvases, ends[drawn], radii[drawn], colours[drawn].tolist())
    return Figures(sprites, image[:, : len(KEYPOINTS)], turned_away)
