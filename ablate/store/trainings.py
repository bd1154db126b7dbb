"""A training's folder in the store: `trainings/<settings, seed and data>/<code>/`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError

from ..protocol import Checkpoint, Weights
from .files import Store, read_tensors, write_tensors

Curve = list[dict[str, float]]  # one row of metrics per step, with its `step`


@dataclass(frozen=True)
class Ending:
    status: Literal["ok", "diverged", "failed"]
    seconds: float = 0.0
    cause: str = ""
    trace: str = ""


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
    def path(self) -> Path:
        return self.store.root / self.name

    def ending(self) -> Ending | None:
        """Final: the same training would end the same way again."""
        return self._read_ending("ending.json")

    def failure(self) -> Ending | None:
        """The last attempt's error. Its cause may pass, so the next run tries again."""
        return self._read_ending("failure.json")

    def end(self, ending: Ending, weights: Weights | None = None) -> None:
        if weights is not None:
            write_tensors(self.path / "weights.safetensors", weights)
        if ending.status == "failed":
            self.store.put(f"{self.name}/failure.json", asdict(ending))
            return
        self.store.put(f"{self.name}/ending.json", asdict(ending))
        (self.path / "checkpoint.safetensors").unlink(missing_ok=True)

    def begin(self, manifest: dict[str, Any]) -> None:
        """Call with the folder's lock held."""
        self.store.put(f"{self.name}/manifest.json", manifest)
        for leftover in [self.path / "failure.json", *self.path.glob(".partial-*")]:
            leftover.unlink(missing_ok=True)

    def weights(self) -> Weights:
        return read_tensors(self.path / "weights.safetensors")[0]

    def checkpoint(self) -> tuple[Checkpoint, Progress] | None:
        """None also for a damaged one: starting again gives the same training."""
        try:
            arrays, saved = read_tensors(self.path / "checkpoint.safetensors")
        except (FileNotFoundError, SafetensorError):
            return None
        return Checkpoint(saved["step"], arrays, saved["state"]), Progress(**saved["progress"])

    def save_checkpoint(self, checkpoint: Checkpoint, progress: Progress) -> None:
        saved = {"step": checkpoint.step, "state": checkpoint.state, "progress": asdict(progress)}
        write_tensors(self.path / "checkpoint.safetensors", checkpoint.arrays, saved)

    def progress(self) -> Progress:
        return Progress(**self.store.get(f"{self.name}/progress.json") or {})

    def save_progress(self, progress: Progress) -> None:
        self.store.put(f"{self.name}/progress.json", asdict(progress))

    def stand_in(self, *, any_code: bool) -> "TrainingFolder":
        """The training that serves for this one: itself, or one made by other code that the user chose to keep."""
        if alias := self.store.get(f"{self.name}/alias.json"):
            return TrainingFolder(self.store, alias["key"])
        if any_code and self.ending() is None and (endings := list(self.path.parent.glob("*/ending.json"))):
            newest = max(endings, key=lambda path: path.stat().st_mtime).parent
            return TrainingFolder(self.store, f"{newest.parent.name}/{newest.name}")
        return self

    def keep(self, other: str) -> None:
        self.store.put(f"{self.name}/alias.json", {"key": other})

    def _read_ending(self, file: str) -> Ending | None:
        document = self.store.get(f"{self.name}/{file}")
        return Ending(**document) if document else None
