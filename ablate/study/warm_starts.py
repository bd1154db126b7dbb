"""Trainings that start from another's weights: `train.start_from` and `pretrain`."""

from typing import Any

from ..data.dataset import Dataset
from ..errors import InputError
from ..store.store import Store
from ..store.trainings import TrainingFolder
from .schema import Pretraining
from .settings import Setting, Settings


def pretraining_settings(pretrain: Setting) -> Settings:
    """What the parent training does differently."""
    asked: Pretraining = pretrain.value
    changes = {"data": asked.data, "train.fraction": 1.0} | ({"train.epochs": asked.epochs} if asked.epochs else {})
    return {key: Setting(value, pretrain.place) for key, value in changes.items()}


def stored_settings(store: Store, start: Setting, data: Dataset) -> dict[str, Any]:
    folder = TrainingFolder(store, str(start.value))
    manifest = folder.manifest()
    if manifest is None or not store.has(folder.weights_name):
        raise InputError(
            f"{start.place}: {store.results.address} holds no finished training {start.value}. "
            "Give the `training` of an ok trial in a summary.json there."
        )
    if manifest.get("classes", len(data.classes)) != len(data.classes):
        raise InputError(
            f"{start.place}: that training has {manifest['classes']} classes, and the data has {len(data.classes)}."
        )
    return manifest["settings"]


def inherited(settings: Settings, parent: dict[str, Any], place: str) -> Settings:
    """The weights fit only the parent's network and anchors, so its `model` settings replace the study's."""
    own = {key: setting for key, setting in settings.items() if not _binds_weights(key)}
    model = {key: Setting(value, place) for key, value in parent.items() if _binds_weights(key)}
    size = {"input.size": Setting(parent["input.size"], place)} if "input.size" in parent else {}
    return size | own | model


def _binds_weights(key: str) -> bool:
    return key.startswith("model.") and key != "model.proposals"  # a limit, which must suit the new data
