"""A trainer that needs no torch, data that it can read, and a whole study run in this process.

Each image's background colour is its number, and its objects follow from that number. So the detector can look up the
truth from any canvas of a whole, unmirrored frame, and spoil it as much as its recipe says.
"""

import json
import math
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import yaml

from ablate import recipe as shared
from ablate.boxes.detections import Detections
from ablate.protocol import Abilities, Checkpoint, Device, DivergedError, Trainer

SIZE = (160, 128)
BEST_LR = 0.01
CANDIDATES_PER_OBJECT = 3


class Model(shared.Model):
    quality: float = 0.5
    """From 0 to 1. The next four are added to it, so that a study can plant effects."""
    backbone: float = 0.0
    neck: float = 0.0
    head: float = 0.0
    anchors: float = 0.0
    unused: int = 0
    """Changes nothing: a dead factor."""
    delay_ms: float = 0.0
    """Slept in each call of the detector."""


class Train(shared.Train):
    epochs: shared.Count = 3
    lr: shared.Positive = BEST_LR
    """Quality falls by 0.1 times the square of its distance from `BEST_LR`, in decades."""
    seed_noise: float = 0.01
    epoch_seconds: float = 0.0
    diverges: tuple[int, ...] = ()
    """The seeds that diverge in their last epoch; the next two likewise."""
    collapses: tuple[int, ...] = ()
    fails: tuple[int, ...] = ()


class Recipe(shared.Recipe):
    model: Model = Model()
    train: Train = Train()


class Simulated(Trainer):
    recipe = Recipe
    abilities = Abilities(resume=True, candidates=True, warm_start=True)

    def train(self, job, handle):
        model, train = job.recipe.model, job.recipe.train
        planned = model.quality + model.backbone + model.neck + model.head + model.anchors
        planned -= 0.1 * math.log10(train.lr / BEST_LR) ** 2
        planned += 0.1 * job.initial["state"][0] if job.initial else 0
        luck = np.random.default_rng([job.seed, round(abs(planned) * 1e6)])
        final = 0.0 if job.seed in train.collapses else np.clip(planned + train.seed_noise * luck.normal(), 0, 1)
        stream = luck.integers(1 << 30)

        def weights():
            return {"state": np.array([final * (1 - gap) / (1 - 0.5**train.epochs), stream])}

        saved = handle.restore()
        gap, stream = saved.arrays["carried"].tolist() if saved else (1, stream)  # so a wrong checkpoint shows
        for epoch in range(saved.step + 1 if saved else 1, train.epochs + 1):
            time.sleep(train.epoch_seconds)
            if epoch == train.epochs and job.seed in train.diverges:
                raise DivergedError(f"loss became nan in epoch {epoch}")
            if epoch == train.epochs and job.seed in train.fails:
                raise RuntimeError("out of memory")
            gap /= 2
            now = weights()
            handle.progress(epoch / train.epochs)
            detector = self.load(job.recipe, job.data.classes, now, job.device)
            checkpoint = Checkpoint(epoch, now | {"carried": np.array([gap, stream])})
            handle.report(epoch, {"loss": 1.1 - now["state"][0]}, checkpoint, detector)
        return weights()

    def load(self, recipe, classes, weights, device):
        quality, stream = weights["state"].tolist()

        def detect(canvases, settings):
            time.sleep(recipe.model.delay_ms / 1000)
            scale = min(canvases.shape[2] / SIZE[0], canvases.shape[1] / SIZE[1])
            found = (candidates(_number_of(canvas[0, 0]), quality, int(stream)) for canvas in canvases)
            return [each.but(boxes=each.boxes * scale)[each.scores >= settings.min_score] for each in found]

        return detect


@cache
def objects(number):
    """[N, 4] xyxy, clear of the image's top left corner."""
    rng = np.random.default_rng(number)
    heights = rng.uniform(16, 70, rng.integers(1, 15))
    sizes = np.stack([heights * 0.45, heights], axis=1)
    corners = 8 + rng.random(sizes.shape) * (np.array(SIZE) - 8 - sizes)
    return np.rint(np.hstack([corners, corners + sizes]))


def candidates(number, quality, stream):
    if quality == 0:
        return Detections.empty()
    rng = np.random.default_rng([number, stream])
    truth = objects(number)
    seen = np.repeat(truth[rng.random(len(truth)) < quality**0.3], CANDIDATES_PER_OBJECT, axis=0)
    errors = rng.normal(0, 0.02 + 0.14 * (1 - quality), seen.shape)
    boxes = seen + errors * np.tile(seen[:, 2:] - seen[:, :2], 2)
    scores = np.clip(0.9 - 2.5 * np.abs(errors).mean(axis=1) + rng.normal(0, 0.1, len(seen)), 0.03, 1)
    corners = rng.random((3, 2)) * SIZE * 0.8
    false = np.hstack([corners, corners + np.array([14, 30])])
    return Detections(np.vstack([boxes, false]), np.append(scores, rng.uniform(0.03, 1 - 0.6 * quality, 3)))


def write_data(folder, train=8, val=24, test=12, name="person"):
    """A COCO data set. Images alternate between the folders `door` and `till`, which can serve as cameras."""
    folder, first = Path(folder), 0
    (folder / "annotations").mkdir(parents=True)
    for split, count in {"train": train, "val": val, "test": test}.items():
        images, annotations = [], []
        for number in range(first, first + count):
            file = f"{('door', 'till')[number % 2]}/{number:05d}.png"
            (folder / "images" / file).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / "images" / file), _picture(number)[..., ::-1])
            images.append({"id": number, "file_name": file, "width": SIZE[0], "height": SIZE[1]})
            for x1, y1, x2, y2 in objects(number).tolist():
                box = [x1, y1, x2 - x1, y2 - y1]
                annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": 1, "bbox": box})
        first += count
        if count:
            content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": name}]}
            (folder / "annotations" / f"{split}.json").write_text(json.dumps(content))
    return folder


def write_study(folder, data, **keys):
    """A study file for the simulated trainer. `data` is a folder from `write_data`, or a list of sources."""
    study = {"name": "simulated", "trainer": "simulated:Simulated", "export": False, "seeds": 2, **keys}
    study["data"] = str(data) if isinstance(data, Path) else data
    path = Path(folder) / "study.yaml"
    path.write_text(yaml.safe_dump(study, sort_keys=False), "utf-8")
    return path


def run_in_process(study, results, trainings=None, *, augment=False):
    """(plan, outcomes, summary) with no Ray and no MLflow. Only the first `trainings` are run, if that is given.

    With `augment`, the ensemble also has the mirrored and resized candidates that `ablate run` gives it.
    """
    from ablate.analysis.outcomes import read_outcomes
    from ablate.analysis.summary import summarise
    from ablate.analysis.variants import augmentations
    from ablate.engine.augmenting import predict_augmentations
    from ablate.engine.stages import complete
    from ablate.engine.timing import measure_latencies, untimed
    from ablate.engine.workspace import Workspace
    from ablate.store.store import Store
    from ablate.study.plan import make_plan
    from ablate.study.splits import load_splits
    from ablate.study.study import load_study
    from ablate.study.trials import TrialMaker

    loaded, store, device = load_study(study, None, None), Store(Path(results) / "store"), Device(gpu=False)
    plan = make_plan(TrialMaker(loaded, load_splits(loaded, store), store, "fp32", any_code=False))
    plan.record()
    work = Workspace(store, plan.splits, loaded.file.metric)
    for training, trials in list(plan.trainings.items())[:trainings]:
        complete(work, training, trials, device)
    succeeded = [outcome.trial for outcome in read_outcomes(plan.trials) if outcome.status == "ok"]
    if arms := untimed(work, succeeded):
        measure_latencies(work, device, arms)
    outcomes = read_outcomes(plan.trials)
    if augment:
        predict_augmentations(work, device, augmentations(outcomes, loaded.file))
    return plan, outcomes, summarise(plan, outcomes)


def _picture(number):
    pixels = np.empty((SIZE[1], SIZE[0], 3), np.uint8)
    pixels[:] = [200 + digit for digit in np.unravel_index(number, (32, 32, 32))]
    rng = np.random.default_rng(number)
    for x1, y1, x2, y2 in objects(number).astype(int):
        pixels[y1:y2, x1:x2] = rng.integers(30, 170, 3)
    return pixels


def _number_of(colour):
    return int(np.ravel_multi_index(tuple(colour.astype(int) - 200), (32, 32, 32), mode="wrap"))
