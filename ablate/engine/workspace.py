"""What every stage of a study reads."""

from dataclasses import dataclass

from ..inference.detector import Detector
from ..protocol import Device, Job, Rank
from ..store.store import Store
from ..study.splits import Splits
from ..study.trainers import load_trainer
from ..study.trials import Training


@dataclass(frozen=True)
class Workspace:
    store: Store
    splits: Splits
    metric: str

    def job(self, training: Training, device: Device, rank: Rank) -> Job:
        variant = training.variant
        data = self.splits.trained[variant.data]
        initial = training.start.weights() if training.start else None
        return Job(recipe=variant.recipe, data=data, seed=training.seed, device=device, rank=rank, initial=initial)

    def detector(self, training: Training, device: Device) -> Detector:
        variant, classes = training.variant, self.splits.whole.classes
        return load_trainer(variant.trainer).load(variant.recipe, classes, training.folder.weights(), device)
