"""The latency stage. It runs after the trainings, one model at a time, so that nothing competes for the device."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import cv2
import numpy as np

from ..boxes.detections import Array, Detections
from ..data.dataset import Dataset
from ..data.pixels import read_image
from ..hardware import device_name
from ..inference.detector import Detector
from ..inference.ordered import started
from ..inference.predict import predict_images
from ..inference.suppress import suppress
from ..protocol import Device
from ..recipe import Recipe
from ..study.trainers import load_trainer
from ..study.trials import Trial
from .workspace import Workspace

A = TypeVar("A")
B = TypeVar("B")

TIMED_IMAGES = 7
CROWDS, IMAGES_PER_CROWD = 5, 3  # for latency against the number of objects


def untimed(work: Workspace, succeeded: list[Trial], device: str | None = None) -> list[list[Trial]]:
    """The trials of each arm with no latency (on `device`). Seeds share a figure, as they share a network's shape."""
    arms: dict[tuple[int, ...], list[Trial]] = defaultdict(list)
    for trial in succeeded:
        if load_trainer(trial.training.variant.trainer).abilities.new_images:
            arms[trial.arm].append(trial)
    missing = []
    for trials in arms.values():
        names = [trial.stages["val"].latency for trial in trials]
        known = next(filter(None, map(work.store.get, names)), None)
        if known and device in (None, known["device"]):
            for name in (name for name in names if not work.store.has(name)):
                work.store.put(name, known)
        else:
            missing.append(trials)
    return missing


def measure_latencies(work: Workspace, device: Device, arms: list[list[Trial]]) -> str:
    """Names the device."""
    stopwatch = Stopwatch(work, device)
    for trials in arms:
        timing = {"ms": stopwatch.ms(trials[0]), "by_objects": stopwatch.by_objects(trials[0])}
        for trial in trials:
            work.store.put(trial.stages["val"].latency, timing | {"device": stopwatch.device_name})
    return stopwatch.device_name


class Stopwatch:
    """Times from decoded pixels to final boxes, one image at a time."""

    def __init__(self, work: Workspace, device: Device) -> None:
        # One thread is comparable between machines, and threads that wait for each other add noise.
        self.device = replace(device, threads=1)
        cv2.setNumThreads(1)
        self.device_name = device_name(device.gpu is not False, 1)
        self._val, images = work.splits.val, work.splits.val.images
        self.pixels = [read_image(images[index * len(images) // TIMED_IMAGES].path) for index in range(TIMED_IMAGES)]
        self._detector = lru_cache(1)(partial(work.detector, device=self.device))
        self._networks: dict[tuple[str, str], tuple[list[float], list[Detections]]] = {}

    def ms(self, trial: Trial) -> float:
        """With the trainer's own detector."""
        return statistics.median(self._each_ms(trial, "usual", self.pixels))

    def by_objects(self, trial: Trial) -> list[dict[str, float]]:
        """The same, on images from the emptiest to the most crowded. Empty if all hold as many objects."""
        objects, pixels = self._crowds
        if not pixels:
            return []
        ms = np.median(np.reshape(self._each_ms(trial, "crowds", pixels), (-1, len(objects))), axis=0)
        return [{"objects": count, "ms": taken} for count, taken in zip(objects, ms.tolist(), strict=True)]

    @cached_property
    def _crowds(self) -> tuple[list[float], list[Array]]:
        """The crowds take turns, so that a machine that slows down does not look like a slope."""
        crowds = crowds_of(self._val)
        objects = self._val.objects.counts[crowds].mean(axis=1).tolist()
        return objects, [read_image(self._val.images[index].path) for index in crowds.T.flat]

    def _each_ms(self, trial: Trial, sample: str, pixels: list[Array]) -> list[float]:
        network = trial.stages["val"].candidates, sample
        if network not in self._networks:
            detect = partial(_candidates, started(self._detector(trial.training)), trial.recipe)
            self._networks[network] = _timed(detect, pixels)
        network_ms, candidates = self._networks[network]
        return np.add(network_ms, _timed(partial(suppress, settings=trial.recipe.suppress), candidates)[0]).tolist()


def crowds_of(data: Dataset) -> Array:
    """[crowds, images] indices. The crowds' numbers of objects rise in even steps, as far as the data has them."""
    labelled = np.flatnonzero(data.labelled.any(axis=1))
    size = min(IMAGES_PER_CROWD, len(labelled) // 2)
    if not size:
        return np.empty((0, 1), int)
    order = labelled[np.argsort(data.objects.counts[labelled], kind="stable")]
    runs = np.lib.stride_tricks.sliding_window_view(order, size)  # of images with nearly as many objects
    objects = data.objects.counts[runs].mean(axis=1)
    starts = [0]
    for wanted in np.linspace(objects[0], objects[-1], CROWDS)[1:]:
        start = int(np.abs(objects - wanted).argmin())
        if start >= starts[-1] + size:
            starts.append(start)
        elif starts[1:] and wanted == objects[-1]:  # the most crowded images matter most
            starts[-1] = start
    return runs[starts if starts[1:] else []]


def _candidates(detector: Detector, recipe: Recipe, pixels: Array) -> Detections:
    return next(predict_images(detector, [pixels], recipe.input, recipe.predict))


def median_ms(function: Callable[[A], B], inputs: Sequence[A]) -> tuple[float, list[B]]:
    ms, results = _timed(function, inputs)
    return statistics.median(ms), results


def _timed(function: Callable[[A], B], inputs: Sequence[A]) -> tuple[list[float], list[B]]:
    function(inputs[0])  # the first call pays for set-up
    ms, results = [], []
    for item in inputs:
        began = time.perf_counter()
        results.append(function(item))
        ms.append(1000 * (time.perf_counter() - began))
    return ms, results
