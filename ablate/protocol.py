"""What a trainer provides, and what it is given. See docs/trainers.md.

A trainer's module must import without torch, since the planner loads it: import torch inside the methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from .boxes.detections import Array
from .data.dataset import Category, Dataset, Image
from .inference.defaults import resolve_shared
from .inference.detector import Detector
from .recipe import Recipe

R = TypeVar("R", bound=Recipe)
Weights = dict[str, Array]  # stored as safetensors


class DivergedError(ArithmeticError):
    """Raised by a training whose loss is no longer finite."""


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """The planner refuses a study that needs what its trainer lacks."""

    resume: bool = False  # continues from `Handle.restore`
    candidates: bool = False  # gives boxes before suppression, so that `suppress.*` can be varied
    onnx: bool = False  # implements `Trainer.export`
    workers: bool = False  # trains on several processes
    tiles: bool = False  # honours `input.tiles`
    warm_start: bool = False  # starts from `Job.initial`
    keypoints: bool = False  # its detections have the extra `keypoints` [N, K, 3], so keypoint AP can be the metric
    new_images: bool = True  # False: it only records detections for `Job.scored`, so is neither timed nor exported
    torch: bool = True  # False: `load` and its detector run without torch, so a bundle does not install it
    ordered: bool = False  # needs each clip's frames in order; `load` returns an `inference.ordered.Ordered`
    fixed_camera: bool = False  # needs clips from cameras that do not move


@dataclass(frozen=True, kw_only=True)
class Device:
    gpu: bool | None = None  # None: whenever one is present
    threads: int = 1


@dataclass(frozen=True, kw_only=True)
class Rank:
    """This process's place among the `train.workers` that share a training."""

    index: int = 0
    count: int = 1
    rendezvous: str = ""  # a torch.distributed init method
    listener: int | None = None  # for rank 0 of a tcp:// rendezvous: a socket bound to just that address


@dataclass(frozen=True, kw_only=True)
class Job(Generic[R]):
    recipe: R  # resolved
    data: Dataset  # the train split
    seed: int = 0
    device: Device = Device()
    rank: Rank = Rank()
    initial: Weights | None = None  # what an earlier training with the same `model` settings returned
    scored: tuple[Image, ...] = ()  # the val and test images, for a trainer without `Abilities.new_images`


@dataclass(frozen=True)
class Checkpoint:
    """All that is needed to continue after `step` finished steps (epochs, for a network)."""

    step: int
    arrays: Weights
    state: dict[str, Any] = field(default_factory=dict)  # JSON values


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Roughly what one training takes."""

    operations: float  # floating-point, over all epochs
    weight_bytes: int


class Handle:
    """A training's link to the store. This base keeps nothing, and serves for training in a plain process."""

    def restore(self) -> Checkpoint | None:
        """The last checkpoint reported, if the training was interrupted."""
        return None

    def pinned(self, name: str, fetch: Callable[[], Weights]) -> Weights:
        """Initial weights by name. They are fetched once per store, so that the name keeps its meaning."""
        return fetch()

    def progress(self, fraction: float) -> None:
        """How much of the whole training is done, from 0 to 1. Cheap enough to call after every batch."""

    def report(
        self,
        step: int,
        metrics: Mapping[str, float],
        checkpoint: Checkpoint | None = None,
        detector: Detector | None = None,
    ) -> None:
        """Ends step `step`, counted from 1. `detector` is scored on some validation images, for the curve."""


class Trainer(ABC, Generic[R]):
    recipe: ClassVar[type[Recipe]]
    abilities: ClassVar[Abilities] = Abilities()

    def resolve(self, recipe: R, data: Dataset) -> R:
        """Fills the defaults that come from the train split, and sets irrelevant settings to None.

        Raises `SettingError` for a combination that makes no sense, or that the data cannot support.
        """
        return resolve_shared(recipe, data)

    def modules(self, recipe: R) -> list[str]:
        """The modules that decide this training. They and what they import enter its key."""
        return [type(self).__module__]

    def facts(self, recipe: R, data: Dataset) -> dict[str, float]:
        """Figures known before training, such as the share of boxes that the anchors can match."""
        return {}

    def cost(self, recipe: R, data: Dataset) -> Cost | None:
        """For the plan's estimate of time and disk. Within a factor of two will do."""
        return None

    @abstractmethod
    def train(self, job: Job[R], handle: Handle) -> Weights:
        """Trains to the end. Every rank calls this; the weights and reports of rank 0 are kept."""

    @abstractmethod
    def load(self, recipe: R, classes: tuple[Category, ...], weights: Weights, device: Device) -> Detector:
        """A detector with these weights. It downloads nothing."""

    def export(self, recipe: R, classes: tuple[Category, ...], weights: Weights, path: Path) -> None:
        """Writes one ONNX file: `images` [B, H, W, 3] uint8 RGB to `boxes` [B, N, 4] and `scores` [B, N, classes].

        B, H and W are dynamic, and boxes are xyxy in the canvas's pixels. With `Abilities.keypoints` there is a third
        output, `keypoints` [B, N, K, 3]: x, y and confidence.
        """
        raise NotImplementedError(f"{type(self).__name__} does not export ONNX")
