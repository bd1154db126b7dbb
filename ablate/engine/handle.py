"""The handle through which a training reaches the store."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from ..errors import InputError
from ..inference.detector import Detector
from ..protocol import Checkpoint, DivergedError, Handle, Weights
from ..store.keys import digest
from ..store.trainings import Progress, TrainingFolder

PROGRESS_SECONDS = 1.0


class ReadingHandle(Handle):
    """For every rank but the first: it resumes and shares initial weights, and reports nothing."""

    def __init__(self, folder: TrainingFolder) -> None:
        self.folder = folder

    def restore(self) -> Checkpoint | None:
        saved = self.folder.checkpoint()
        return saved[0] if saved else None

    def pinned(self, name: str, fetch: Callable[[], Weights]) -> Weights:
        store, stored = self.folder.store, f"initial/{digest(name)}.safetensors"
        with store.lock(stored):
            if not store.has(stored):
                try:
                    weights = fetch()
                except OSError as error:
                    cause = f'Cannot fetch the initial weights "{name}". Check the connection. {error}'
                    raise InputError(cause) from error
                store.put_tensors(stored, weights, {"name": name})
        return store.get_tensors(stored)[0]


class StoreHandle(ReadingHandle):
    def __init__(
        self,
        folder: TrainingFolder,
        score: Callable[[Detector], dict[str, float]],
        on_step: Callable[[dict[str, float]], None],
    ) -> None:
        super().__init__(folder)
        self._score, self._on_step = score, on_step
        self._progress = Progress()
        self._started = self._saved_at = time.monotonic()
        folder.save_progress(self._progress)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def restore(self) -> Checkpoint | None:
        saved = self.folder.checkpoint()
        if saved is None:
            return None
        checkpoint, self._progress = saved
        self._started -= self._progress.seconds
        self.folder.save_progress(self._progress)
        return checkpoint

    def progress(self, fraction: float) -> None:
        self._progress = replace(self._progress, fraction=fraction, seconds=self.seconds)
        if time.monotonic() - self._saved_at > PROGRESS_SECONDS:
            self._saved_at = time.monotonic()
            self.folder.save_progress(self._progress)

    def report(
        self,
        step: int,
        metrics: Mapping[str, float],
        checkpoint: Checkpoint | None = None,
        detector: Detector | None = None,
    ) -> None:
        row = {name: float(value) for name, value in metrics.items()}
        for name, value in row.items():
            if not math.isfinite(value):
                raise DivergedError(f"{name} became {value} in epoch {step}")
        row |= {"step": step} | (self._score(detector) if detector else {})
        self._progress = Progress(self._progress.fraction, self.seconds, [*self._progress.curve, row])
        if checkpoint:
            self.folder.save_checkpoint(checkpoint, self._progress)
        self.folder.save_progress(self._progress)
        self._on_step(row)
