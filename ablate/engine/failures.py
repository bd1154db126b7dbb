"""Tells the errors that another attempt may cure from those that it will not."""

from ..privacy import describe, trace_of
from ..store.trainings import Ending, Memory

_GPU_SIGNS = ("cuda out of memory", "cuda error: out of memory", "_status_alloc_failed")
_HOST_SIGNS = ("can't allocate memory", "cannot allocate memory", "bad_alloc", "outofmemoryerror")


class WorkerLostError(RuntimeError):
    """Not the training's fault, so Tune starts it again from its checkpoint."""


def memory_lacking(error: BaseException) -> Memory | None:
    """By its words, since the orchestrator does not import torch."""
    text = f"{type(error).__name__} {error}".lower()
    if any(sign in text for sign in _GPU_SIGNS):
        return "gpu"
    return "host" if isinstance(error, MemoryError) or any(sign in text for sign in _HOST_SIGNS) else None


def failure_from(error: BaseException) -> Ending:
    return Ending("failed", cause=describe(error), trace=trace_of(error), lacking=memory_lacking(error))
