"""The stage that predicts the best trainings mirrored and at other resolutions, as candidates for the ensemble."""

from functools import cache, partial

from ..analysis.variants import Augmentation
from ..inference.predict import predict_dataset
from ..outages import OutageError
from ..privacy import describe
from ..protocol import Device
from .timing import Stopwatch
from .workspace import Workspace


def predict_augmentations(work: Workspace, device: Device, wanted: list[Augmentation]) -> None:
    """A model that cannot take one, such as another size of canvas, is not asked again."""
    detector, predicted = cache(partial(work.detector, device=device)), []
    for each in wanted:
        trial = each.trial
        try:
            for split, stages in trial.stages.items():
                if not work.store.has(stages.candidates):
                    data, recipe = work.splits.scored[split], trial.recipe
                    found = predict_dataset(detector(trial.training), data, recipe.input, recipe.predict)
                    work.store.put_arrays(stages.candidates, found.to_arrays())
            predicted.append(each)
        except OutageError:
            raise
        except Exception as error:
            work.store.put(each.record, {"cause": describe(error)})
    stopwatch = Stopwatch(work, device)
    for each in predicted:
        is_mirror = "predict.flip" in each.changes
        work.store.put(each.record, {"cost": 1 if is_mirror else stopwatch.ms(each.trial) / stopwatch.ms(each.source)})
