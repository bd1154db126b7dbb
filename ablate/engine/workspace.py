"""What every stage of a study reads."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..data.remote import on_this_machine
from ..inference.detector import Detector
from ..protocol import Device, Job, Rank, Weights
from ..store.store import Store
from ..study.splits import Splits
from ..study.trainers import load_trainer
from ..study.trials import Training


@dataclass(frozen=True)
class Workspace:
    store: Store
    splits: Splits
    metric: str
    fetch: Callable[[Callable[[], Weights]], Weights] = operator.call  # runs a download where it can succeed
    pins: Store | None = None  # keeps what was downloaded, in place of `store`

    def job(self, training: Training, device: Device, rank: Rank) -> Job:
        variant = training.variant
        data = on_this_machine(self.splits.trained[variant.data])
        initial = training.start.weights() if training.start else None
        job = Job(recipe=variant.recipe, data=data, seed=training.seed, device=device, rank=rank, initial=initial)
        if load_trainer(variant.trainer).abilities.new_images:
            return job
        return replace(job, scored=sum((on_this_machine(split).images for split in self.splits.scored.values()), ()))

    def detector(self, training: Training, device: Device) -> Detector:
        variant, classes = training.variant, self.splits.whole.classes
        return load_trainer(variant.trainer).load(variant.recipe, classes, training.folder.weights(), device)
