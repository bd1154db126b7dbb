"""The latency stage. It runs after the trainings, one model at a time, so that nothing competes for the device."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeVar

from ..boxes.detections import Array, Detections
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
        timing = {"ms": stopwatch.ms(trials[0]), "device": stopwatch.device_name}
        for trial in trials:
            work.store.put(trial.stages["val"].latency, timing)
    return stopwatch.device_name


class Stopwatch:
    """Times from decoded pixels to final boxes, one image at a time."""

    def __init__(self, work: Workspace, device: Device) -> None:
        # One thread is comparable between machines, and threads that wait for each other add noise.
        self.device = replace(device, threads=1)
        self.device_name = device_name(device.gpu is not False, 1)
        images = work.splits.val.images
        self.pixels = [read_image(images[index * len(images) // TIMED_IMAGES].path) for index in range(TIMED_IMAGES)]
        self._detector = lru_cache(1)(partial(work.detector, device=self.device))
        self._networks: dict[str, tuple[float, list[Detections]]] = {}

    def ms(self, trial: Trial) -> float:
        """With the trainer's own detector."""
        network = trial.stages["val"].candidates
        if network not in self._networks:
            detect = partial(_candidates, started(self._detector(trial.training)), trial.recipe)
            self._networks[network] = median_ms(detect, self.pixels)
        network_ms, candidates = self._networks[network]
        return network_ms + median_ms(partial(suppress, settings=trial.recipe.suppress), candidates)[0]


def _candidates(detector: Detector, recipe: Recipe, pixels: Array) -> Detections:
    return next(predict_images(detector, [pixels], recipe.input, recipe.predict))


def median_ms(function: Callable[[A], B], inputs: Sequence[A]) -> tuple[float, list[B]]:
    function(inputs[0])  # the first call pays for set-up
    seconds, results = [], []
    for item in inputs:
        before = time.perf_counter()
        results.append(function(item))
        seconds.append(time.perf_counter() - before)
    return 1000 * statistics.median(seconds), results
