"""Runs a bundle, from image to boxes. An ONNX bundle needs neither torch, Ray nor MLflow."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import Any, overload

import numpy as np
import psutil

from ..boxes.calibration import calibrate
from ..boxes.detections import Array, Detections, DetectionSet
from ..boxes.fusion import fuse
from ..data.clips import clips_of
from ..data.dataset import Dataset
from ..data.pixels import read_image
from ..errors import InputError
from ..inference.detector import Detector
from ..inference.ordered import Ordered, clip_by_clip
from ..inference.predict import predict_images
from ..inference.suppress import suppress
from ..protocol import Device
from ..recipe import Predict
from ..store.files import read_tensors
from ..study.trainers import load_trainer
from .bundle import Bundle, Member
from .sessions import CPU, OnnxDetector, choose_provider

Picture = str | Path | Array


class Model:
    """Call it with an image's path, or with [H, W, 3] uint8 RGB pixels; or with a list of those, of any sizes.

    A label is an index into `classes`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        trust_code: bool = False,
        threads: int | None = None,
        provider: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        for name, count in {"threads": threads, "batch_size": batch_size}.items():
            if count is not None and count < 1:
                raise InputError(f"{name} cannot be {count}. Give 1 or more, or leave it out.")
        self.bundle, self.batch_size = Bundle.read(folder), batch_size
        self.classes = self.bundle.classes
        plugins = [name for member in self.bundle.members for name in member.plugins]
        if plugins and not trust_code:
            raise InputError(
                f"{folder}: running this bundle imports {', '.join(plugins)}. If you trust that code, put it on "
                "PYTHONPATH and pass --trust-code (trust_code=True in Python)."
            )
        files = {member.file: member for member in self.bundle.members}
        self._detectors = {file: self._load(folder, member, provider, threads) for file, member in files.items()}
        self._settings = [_predict_settings(member) for member in self.bundle.members]
        self.is_ordered = any(isinstance(each, Ordered) for each in self._detectors.values())
        runners = (
            each.provider if isinstance(each, OnnxDetector) else "its trainer" for each in self._detectors.values()
        )
        self.provider = " and ".join(dict.fromkeys(runners))
        self._images, self._seconds = 0, 0.0
        if not plugins:
            self._final([Detections.empty()] * len(self.bundle.members))  # loads the kernels, or the first image would

    @overload
    def __call__(self, image: Picture) -> Detections: ...
    @overload
    def __call__(self, image: list[Picture]) -> list[Detections]: ...
    def __call__(self, image: Picture | list[Picture]) -> Detections | list[Detections]:
        return list(self.stream(image)) if isinstance(image, list) else next(self.stream([image]))

    def stream(self, images: Iterable[Picture]) -> Iterator[Detections]:
        """One result per image, in order. Images are batched, and read only as they are needed.

        To a model that `is_ordered`, they are one clip, and nothing is remembered from one call to the next.
        """
        members = self.bundle.members
        streams = [
            predict_images(self._detectors[member.file], pixels, member.input, settings, self.batch_size)
            for member, settings, pixels in zip(
                members, self._settings, tee(self._pixels(images), len(members)), strict=True
            )
        ]
        started = time.perf_counter()
        for candidates in zip(*streams, strict=True):
            found = self._final(candidates)
            self._images += 1
            self._seconds += time.perf_counter() - started
            yield found
            started = time.perf_counter()

    def on_dataset(self, data: Dataset) -> DetectionSet:
        return self.on_files([image.path for image in data.images], [clip.images.tolist() for clip in clips_of(data)])

    def on_files(self, paths: Sequence[str], clips: Sequence[Sequence[int]]) -> DetectionSet:
        """`clips` are indices into `paths`. Only a model that `is_ordered` heeds them."""
        runs = clips if self.is_ordered else [range(len(paths))]
        return clip_by_clip(runs, lambda run: self.stream(paths[index] for index in run))

    def counts(self, found: Detections) -> Array:
        """[boxes] which to count or to draw."""
        return found.scores >= np.float32(self.bundle.count_threshold)

    @property
    def speed(self) -> dict[str, Any]:
        """So far, from decoded pixels to final boxes. The time spent waiting for images is left out."""
        ms = 1000 * self._seconds / self._images if self._images else None
        return {"provider": self.provider, "images": self._images, "ms_per_image": ms}

    def _pixels(self, images: Iterable[Picture]) -> Iterator[Array]:
        started = time.perf_counter()
        for image in images:
            pixels = _pixels_of(image)
            self._seconds -= time.perf_counter() - started
            # One member reads a batch ahead of the next, and meanwhile a camera may reuse its buffer.
            yield pixels.copy() if self.bundle.members[1:] else pixels
            started = time.perf_counter()
        self._seconds -= time.perf_counter() - started

    def _final(self, candidates: Iterable[Detections]) -> Detections:
        members, iou = self.bundle.members, self.bundle.fusion_iou
        found = [
            calibrate(suppress(boxes, member.suppress), member.calibration)
            for boxes, member in zip(candidates, members, strict=True)
        ]
        return found[0] if iou is None else fuse(found, [member.weight for member in members], iou)

    def _load(self, folder: Path, member: Member, provider: str | None, threads: int | None) -> Detector:
        if member.is_onnx:
            return OnnxDetector(folder / member.file, provider, threads)
        trainer = load_trainer(member.trainer)
        on_cpu = provider is not None and choose_provider(provider) == CPU
        device = Device(gpu=False if on_cpu else None, threads=threads or psutil.cpu_count(logical=False) or 1)
        weights, _ = read_tensors(folder / member.file)
        return trainer.load(trainer.recipe.model_validate(member.recipe), self.classes, weights, device)


def _predict_settings(member: Member) -> Predict:
    """With the `predict` keys that its trainer adds."""
    if member.is_onnx:
        return member.predict
    return load_trainer(member.trainer).recipe.model_validate(member.recipe).predict.but(**dict(member.predict))


def _pixels_of(image: Picture) -> Array:
    if isinstance(image, str | Path):
        return read_image(image)
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(
            f"An image must be [H, W, 3] uint8 RGB, not {list(pixels.shape)} {pixels.dtype}. Give several as a list."
        )
    return pixels
