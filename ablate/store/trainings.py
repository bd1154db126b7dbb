"""A training's folder in the store: `trainings/<settings, seed and data>/<code>/`."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ..protocol import Checkpoint, Weights
from .files import PARTIAL, DamagedError
from .store import Store

Curve = list[dict[str, float]]  # one row of metrics per step, with its `step`
Memory = Literal["gpu", "host"]

CHECKPOINT = "checkpoint"
KEPT_CHECKPOINTS = 2  # the older one serves if the newer is damaged


@dataclass(frozen=True)
class Ending:
    status: Literal["ok", "diverged", "failed"]
    seconds: float = 0.0
    cause: str = ""
    trace: str = ""
    lacking: Memory | None = None  # the memory that ran out


@dataclass(frozen=True)
class Progress:
    fraction: float = 0.0
    seconds: float = 0.0  # spent on the training, over all attempts
    curve: Curve = field(default_factory=list)


@dataclass(frozen=True)
class TrainingFolder:
    store: Store
    key: str  # two digests, joined by a slash

    @property
    def name(self) -> str:
        return f"trainings/{self.key}"

    @property
    def weights_name(self) -> str:
        return f"{self.name}/weights.safetensors"

    def manifest(self) -> dict[str, Any] | None:
        return self.store.get(f"{self.name}/manifest.json")

    def ending(self) -> Ending | None:
        """Final: the same training would end the same way again."""
        return self._read_ending("ending.json")

    def failure(self) -> Ending | None:
        """The last attempt's error. Its cause may pass, so the next run tries again."""
        return self._read_ending("failure.json")

    def end(self, ending: Ending, weights: Weights | None = None) -> None:
        if weights is not None:
            self.store.put_tensors(self.weights_name, weights)
        if ending.status == "failed":
            self.store.put(f"{self.name}/failure.json", asdict(ending))
            return
        self.store.put(f"{self.name}/ending.json", asdict(ending))
        self.drop_checkpoints()

    def forget_failure(self) -> None:
        self.store.remove(f"{self.name}/failure.json")

    def begin(self, manifest: dict[str, Any]) -> None:
        """Call with the folder's lock held."""
        for name in self.store.listing(self.name):
            if PARTIAL in name:
                self.store.remove(name)
        self.store.put(f"{self.name}/manifest.json", manifest)

    def weights(self) -> Weights:
        return self.store.get_tensors(self.weights_name)[0]

    def checkpoint(self) -> tuple[Checkpoint, Progress] | None:
        """The newest that is whole."""
        for name in self._checkpoints():
            with suppress(FileNotFoundError, DamagedError):
                arrays, saved = self.store.get_tensors(name)
                return Checkpoint(saved["step"], arrays, saved["state"]), Progress(**saved["progress"])
        return None

    def save_checkpoint(self, checkpoint: Checkpoint, progress: Progress) -> None:
        saved = {"step": checkpoint.step, "state": checkpoint.state, "progress": asdict(progress)}
        self.store.put_tensors(
            new := f"{self.name}/{CHECKPOINT}{checkpoint.step}.safetensors", checkpoint.arrays, saved
        )
        names = self._checkpoints()
        at = names.index(new) if new in names else 0  # gone if another study has taken over a silent lock
        for name in names[:at] + names[at + KEPT_CHECKPOINTS :]:  # those of later steps were damaged
            self.store.remove(name)

    def drop_checkpoints(self, keep: int = 0) -> None:
        for name in self._checkpoints()[keep:]:
            self.store.remove(name)

    def progress(self) -> Progress:
        return Progress(**self.store.get(f"{self.name}/progress.json") or {})

    def save_progress(self, progress: Progress) -> None:
        self.store.put(f"{self.name}/progress.json", asdict(progress))

    def stand_in(self, *, any_code: bool) -> "TrainingFolder":
        """The training that serves for this one: itself, or one made by other code that the user chose to keep."""
        if alias := self.store.get(f"{self.name}/alias.json"):
            return TrainingFolder(self.store, alias["key"])
        if any_code and self.ending() is None:
            siblings = self.store.listing(self.name.rpartition("/")[0])
            if endings := [name for name in siblings if name.endswith("/ending.json")]:
                return TrainingFolder(self.store, key_of(max(endings, key=lambda name: siblings[name].changed_at)))
        return self

    def keep(self, other: str) -> None:
        self.store.put(f"{self.name}/alias.json", {"key": other})

    def _checkpoints(self) -> list[str]:
        """Newest first."""
        names = [name for name in self.store.names(self.name) if is_checkpoint(name)]
        return sorted(names, key=lambda name: (len(name), name), reverse=True)

    def _read_ending(self, file: str) -> Ending | None:
        document = self.store.get(f"{self.name}/{file}")
        return Ending(**document) if document else None


def key_of(name: str) -> str:
    """The key of the training whose folder holds this file."""
    return "/".join(name.split("/")[1:3])


def is_checkpoint(name: str) -> bool:
    return name.rpartition("/")[2].startswith(CHECKPOINT)
