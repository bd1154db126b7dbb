"""The latency stage. It runs after the trainings, one model at a time, so that nothing competes for the device."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ..boxes.detections import Array, Detections
from ..data.pixels import read_image
from ..hardware import device_name
from ..inference.detector import Detector
from ..inference.predict import predict_images
from ..inference.suppress import suppress
from ..protocol import Device
from ..recipe import Recipe
from ..study.trials import Trial
from .workspace import Workspace

A = TypeVar("A")
B = TypeVar("B")

TIMED_IMAGES = 7


def untimed(work: Workspace, succeeded: list[Trial], device: str | None = None) -> list[list[Trial]]:
    """The trials of each arm with no latency (on `device`). Seeds share a figure, as they share a network's shape."""
    arms: dict[tuple[int, ...], list[Trial]] = defaultdict(list)
    for trial in succeeded:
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
    """From decoded pixels to final boxes, one image at a time, with the trainer's own detector. Names the device."""
    device = replace(device, threads=1)  # comparable between machines, and threads that wait for each other add noise
    images = work.splits.val.images
    pixels = [read_image(images[index * len(images) // TIMED_IMAGES].path) for index in range(TIMED_IMAGES)]
    name = device_name(device.gpu is not False, device.threads)
    networks: dict[str, tuple[float, list[Detections]]] = {}
    for trials in arms:
        first = trials[0]
        network = first.stages["val"].candidates
        if network not in networks:
            networks[network] = _median_ms(
                partial(_candidates, work.detector(first.training, device), first.recipe), pixels
            )
        network_ms, candidates = networks[network]
        suppress_ms, _ = _median_ms(partial(suppress, settings=first.recipe.suppress), candidates)
        for trial in trials:
            work.store.put(trial.stages["val"].latency, {"ms": network_ms + suppress_ms, "device": name})
    return name


def _candidates(detector: Detector, recipe: Recipe, pixels: Array) -> Detections:
    return next(predict_images(detector, [pixels], recipe.input, recipe.predict))


def _median_ms(function: Callable[[A], B], inputs: Sequence[A]) -> tuple[float, list[B]]:
    function(inputs[0])  # the first call pays for set-up
    seconds, results = [], []
    for item in inputs:
        started = time.perf_counter()
        results.append(function(item))
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds), results
