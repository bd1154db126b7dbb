"""Find out which changes really help a detector. Names are loaded on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.cleaning import clean
    from .api.distilling import distill
    from .api.evaluate import evaluate
    from .api.exporting import export
    from .api.planning import plan
    from .api.prediction import load_model, predict
    from .api.queues import preview_zones, queue
    from .api.retraining import retrain, rollback
    from .api.running import run
    from .api.status import status
    from .api.submitting import submit
    from .api.tracking import Tracker, track
    from .boxes.detections import Detections
    from .boxes.fusion import fuse
    from .data.load import load_dataset
    from .errors import InputError

__all__ = [
    "Detections",
    "InputError",
    "Tracker",
    "clean",
    "distill",
    "evaluate",
    "export",
    "fuse",
    "load_dataset",
    "load_model",
    "plan",
    "predict",
    "preview_zones",
    "queue",
    "retrain",
    "rollback",
    "run",
    "status",
    "submit",
    "track",
]

_HOMES = {
    "Detections": "boxes.detections",
    "InputError": "errors",
    "Tracker": "api.tracking",
    "clean": "api.cleaning",
    "distill": "api.distilling",
    "evaluate": "api.evaluate",
    "export": "api.exporting",
    "fuse": "boxes.fusion",
    "load_dataset": "data.load",
    "load_model": "api.prediction",
    "plan": "api.planning",
    "predict": "api.prediction",
    "preview_zones": "api.queues",
    "queue": "api.queues",
    "retrain": "api.retraining",
    "rollback": "api.retraining",
    "run": "api.running",
    "status": "api.status",
    "submit": "api.submitting",
    "track": "api.tracking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value
