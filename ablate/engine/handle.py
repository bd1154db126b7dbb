"""The handle through which a training reaches the store."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace

from ..errors import InputError
from ..inference.detector import Detector
from ..protocol import Checkpoint, DivergedError, Handle, Weights
from ..store.keys import digest
from ..store.trainings import Progress, TrainingFolder
from .workspace import Workspace

PROGRESS_SECONDS = 1.0
REMOTE_PROGRESS_SECONDS = 10.0  # each write to S3 takes a while, and is billed


class ReadingHandle(Handle):
    """For every rank but the first: it resumes and shares initial weights, and reports nothing."""

    def __init__(self, work: Workspace, folder: TrainingFolder) -> None:
        self._work, self.folder = work, folder

    def restore(self) -> Checkpoint | None:
        saved = self.folder.checkpoint()
        return saved[0] if saved else None

    def pinned(self, name: str, fetch: Callable[[], Weights]) -> Weights:
        store, stored = self._work.pins or self._work.store, f"initial/{digest(name)}.safetensors"
        with nullcontext() if store.has(stored) else store.lock(stored):
            if not store.has(stored):
                try:
                    weights = self._work.fetch(fetch)
                except OSError as error:
                    cause = f'Cannot fetch the initial weights "{name}". Check the connection. {error}'
                    raise InputError(cause) from error
                store.put_tensors(stored, weights, {"name": name})
        return store.get_tensors(stored)[0]


class StoreHandle(ReadingHandle):
    def __init__(
        self,
        work: Workspace,
        folder: TrainingFolder,
        score: Callable[[Detector], dict[str, float]],
        on_step: Callable[[dict[str, float]], None],
    ) -> None:
        super().__init__(work, folder)
        self._score, self._on_step = score, on_step
        self._progress = Progress()
        self._started = self._saved_at = time.monotonic()
        self._interval = REMOTE_PROGRESS_SECONDS if folder.store.is_remote else PROGRESS_SECONDS
        if folder.progress() != self._progress:  # of an attempt that this one may not continue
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
        if time.monotonic() - self._saved_at > self._interval:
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
