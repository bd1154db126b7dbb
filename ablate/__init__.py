"""Find out which changes really help a detector. Names are loaded on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.cleaning import clean
    from .api.evaluate import evaluate
    from .api.planning import plan
    from .api.prediction import load_model, predict
    from .api.running import run
    from .api.status import status
    from .boxes.detections import Detections
    from .boxes.fusion import fuse
    from .data.load import load_dataset
    from .errors import InputError

__all__ = [
    "Detections",
    "InputError",
    "clean",
    "evaluate",
    "fuse",
    "load_dataset",
    "load_model",
    "plan",
    "predict",
    "run",
    "status",
]

_HOMES = {
    "Detections": "boxes.detections",
    "InputError": "errors",
    "clean": "api.cleaning",
    "evaluate": "api.evaluate",
    "fuse": "boxes.fusion",
    "load_dataset": "data.load",
    "load_model": "api.prediction",
    "plan": "api.planning",
    "predict": "api.prediction",
    "run": "api.running",
    "status": "api.status",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value
