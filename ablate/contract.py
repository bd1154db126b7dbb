"""What every trainer must do, as tests for pytest. Each ability is checked only if the trainer declares it.

    from ablate.contract import TrainerContract

    class TestMine(TrainerContract):
        trainer = "my_trainer:MyTrainer"
        settings = {"input.size": 96, "train.epochs": 2}

The data is a few generated images, so choose settings that train in seconds. See docs/trainers.md.
"""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
import pytest

from .boxes.detections import Detections, DetectionSet
from .boxes.overlap import iou_matrix
from .data.dataset import Category, Dataset, Image
from .data.facts import digest_of
from .deploy.bundle import Bundle, Member
from .deploy.model import Model
from .inference.detector import Detector
from .inference.ordered import Ordered, started
from .inference.predict import predict_dataset
from .inference.suppress import suppress_all
from .protocol import Abilities, Checkpoint, Device, Handle, Job, Trainer, Weights
from .recipe import Recipe
from .store.files import encode_tensors
from .study.settings import Setting, build_recipe
from .study.trainers import load_trainer, search_folder

CPU = Device(gpu=False)
SIZE = (150, 100)  # of the images: neither square, nor a multiple of any stride
DENSE = 3000  # objects in one image
KEYPOINTS = 17  # of each object, along its diagonal
USUAL_CAP = 300  # libraries stop at 100 or 300 boxes, which a shelf exceeds
COMPARED = 10  # best boxes per image. Further down, near-ties may fall either way.
EVERY_BOX = {"predict.min_score": 0, "suppress.min_score": 0}  # a model so briefly trained is sure of nothing


@dataclass
class Reports(Handle):
    """Keeps what a training reports, scores its detector as a study does, and can hand back a checkpoint."""

    job: Job
    start: Checkpoint | None = None
    steps: list[int] = field(default_factory=list)
    metrics: list[Mapping[str, float]] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)

    def restore(self) -> Checkpoint | None:
        return self.start

    def report(
        self,
        step: int,
        metrics: Mapping[str, float],
        checkpoint: Checkpoint | None = None,
        detector: Detector | None = None,
    ) -> None:
        self.steps.append(step)
        self.metrics.append(metrics)
        self.checkpoints += [checkpoint] if checkpoint else []
        if detector:
            _detections(detector, self.job)


@dataclass(frozen=True)
class Trained:
    trainer: Trainer
    job: Job
    reports: Reports
    weights: Weights

    def detector(self) -> Detector:
        return self.trainer.load(self.job.recipe, self.job.data.classes, self.weights, CPU)

    def needs(self, ability: str) -> None:
        if not getattr(self.trainer.abilities, ability):
            pytest.skip(f"{type(self.trainer).__name__} does not declare `{ability}`")


class TrainerContract:
    trainer: ClassVar[str]
    """An entry point's name, or `module:Class`."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """Dotted recipe keys. Resuming is checked from the first checkpoint, so give at least two epochs."""
    folder: ClassVar[Path | None] = None
    """Stands for the study file's folder. By default, that of your test file."""
    seeded: ClassVar[bool] = True
    """False for a method that draws nothing at random, whose seeds all give one result."""
    classes: ClassVar[int] = 2
    """1 for a method that detects only one class."""

    @pytest.fixture(scope="class")
    @classmethod
    def trained(cls, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Trained:
        search_folder(cls.folder or request.path.parent)
        trainer, folder = load_trainer(cls.trainer), tmp_path_factory.mktemp("contract")
        can = trainer.abilities
        data = _blocks(folder, (0, 0, 0, 0, 3, 2, 4) if _needs_clips(can) else (3, 2, 4, 1), "train", cls.classes, can)
        scored = _blocks(folder, (2, 3), "val", cls.classes, can)
        recipe = cls._resolved(trainer, data)
        job = Job(recipe=recipe, data=data, device=CPU, scored=scored.images)
        reports = Reports(job)
        return Trained(trainer, job, reports, trainer.train(job, reports))

    @classmethod
    def _resolved(cls, trainer: Trainer, data: Dataset) -> Recipe:
        given = {key: Setting(value, cls.__name__) for key, value in (EVERY_BOX | dict(cls.settings)).items()}
        recipe = build_recipe(trainer.recipe, given, cls.__name__)
        return trainer.resolve(recipe.but(train=recipe.train.but(precision=recipe.train.precision or "fp32")), data)

    def test_resolving_twice_changes_nothing(self, trained: Trained) -> None:
        recipe = trained.job.recipe
        assert trained.trainer.resolve(recipe, trained.job.data) == recipe, "a second `resolve` changed the recipe"
        assert type(recipe).model_validate_json(recipe.model_dump_json()) == recipe, "a bundle keeps it as JSON"
        assert all(find_spec(name) for name in trained.trainer.modules(recipe)), "`modules` names one that is missing"

    def test_the_same_seed_gives_the_same_weights_with_or_without_scoring_midway(self, trained: Trained) -> None:
        differing = _differing(trained.trainer.train(trained.job, Handle()), trained.weights)
        assert not differing, f"these weights differ: {differing}"

    def test_another_seed_gives_other_weights(self, trained: Trained) -> None:
        if not self.seeded:
            pytest.skip("it draws nothing at random")
        assert _differing(trained.trainer.train(replace(trained.job, seed=1), Handle()), trained.weights), (
            "job.seed changes nothing"
        )

    def test_it_resumes_from_a_checkpoint_to_the_same_weights(self, trained: Trained) -> None:
        trained.needs("resume")
        assert len(trained.reports.checkpoints) > 1, "it reported under two checkpoints"
        resumed = Reports(trained.job, trained.reports.checkpoints[0])
        differing = _differing(trained.trainer.train(trained.job, resumed), trained.weights)
        assert not differing, f"these weights differ: {differing}"
        assert resumed.steps == trained.reports.steps[1:], "it must not repeat the steps before its checkpoint"

    def test_it_starts_from_earlier_weights(self, trained: Trained) -> None:
        trained.needs("warm_start")
        weights = trained.trainer.train(replace(trained.job, initial=trained.weights), Handle())
        assert _differing(weights, trained.weights), "job.initial changes nothing"

    def test_it_takes_empty_and_very_dense_images(self, trained: Trained, tmp_path: Path) -> None:
        empty = _blocks(tmp_path, (0, 0, 0, 0), "train", self.classes, trained.trainer.abilities)
        rng = np.random.default_rng(0)
        corners, sides = rng.uniform(0, 70, (DENSE, 2)), rng.uniform(6, 30, (DENSE, 2))
        crowd = _objects(np.hstack([corners, corners + sides]), self.classes)
        data = replace(empty, truth=DetectionSet.from_counts(crowd, [DENSE, 0, 0, 0]))
        recipe = self._resolved(trained.trainer, data)
        job = replace(trained.job, data=data, recipe=recipe.but(train=recipe.train.but(epochs=1)))
        reports = Reports(job)
        weights = trained.trainer.train(job, reports)
        assert np.isfinite([value for row in reports.metrics for value in row.values()]).all(), reports.metrics
        assert all(np.isfinite(array).all() for array in weights.values()), "the weights are not finite"
        if trained.trainer.abilities.candidates and trained.trainer.abilities.new_images:
            detect = trained.trainer.load(recipe, data.classes, weights, CPU)
            found = len(detect(_picture((4, 320, 320), 0)[0][None], recipe.predict)[0])
            assert found > USUAL_CAP, f"at a min_score of 0 it gives {found} candidates: size its limits from the data"

    def test_the_loaded_detector_finds_boxes_with_scores_from_0_to_1(self, trained: Trained) -> None:
        found = _detections(trained.detector(), trained.job)
        assert found.counts.all(), "it found nothing, even at a min_score of 0"
        assert found.flat.scores.min() >= 0 and found.flat.scores.max() <= 1, "a score lies outside 0 to 1"
        assert set(found.flat.labels.tolist()) <= set(range(self.classes)), "a label is an index into the classes"

    def test_it_answers_in_the_pixels_of_any_canvas_whatever_the_batch(self, trained: Trained) -> None:
        trained.needs("new_images")
        detect, settings = trained.detector(), trained.job.recipe.predict.but(max_candidates=10_000)
        canvases = np.stack([_picture((4, 400, 70), seed)[0] for seed in range(2)])
        one_by_one = started(detect)
        if trained.trainer.abilities.ordered:
            canvases = np.stack([_picture((count, 400, 70), 0, fixed=True)[0] for count in (0, 4)])
            one_by_one(canvases[:1], settings)
        together, alone = detect(canvases, settings), one_by_one(canvases[1:], settings)
        assert len(together) == 2, "it must give one Detections per canvas"
        _assert_same_boxes(alone[0], together[1])
        centres = (alone[0].boxes[:, :2] + alone[0].boxes[:, 2:]) / 2
        assert 200 < centres[:, 0].max() < 500 and centres[:, 1].max() < 170, "these are not xyxy on a 400 x 70 canvas"

    def test_it_remembers_nothing_of_other_clips(self, trained: Trained) -> None:
        trained.needs("ordered")
        detector, settings = trained.detector(), trained.job.recipe.predict
        assert isinstance(detector, Ordered), "`load` must return an `Ordered`"
        clip = np.stack([_picture((count, *SIZE), 0, fixed=True)[0] for count in (0, 0, 2, 4)])
        expected, ours, theirs = detector(clip, settings), detector.start(), detector.start()
        for frame in clip:
            theirs(255 - frame[None], settings)
            [found] = ours(frame[None], settings)
        _assert_same_boxes(found, expected[-1])

    def test_it_needs_torch_only_if_it_says_so(self, trained: Trained, tmp_path: Path) -> None:
        if trained.trainer.abilities.torch or trained.trainer.abilities.onnx:
            pytest.skip("it declares `torch`, or ships as ONNX")
        self._write_bundle(trained, tmp_path)
        code = (
            "import sys; sys.modules.update(torch=None, sklearn=None); from pathlib import Path; "
            "from ablate.deploy.model import Model; Model(Path(sys.argv[1]), trust_code=True)(sys.argv[2])"
        )
        command = [sys.executable, "-P", "-c", code, str(tmp_path), trained.job.scored[0].path]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not ended.returncode, f"its bundle does not run on a camera box: {ended.stderr}"

    def test_it_gives_keypoints_in_the_pixels_of_their_boxes(self, trained: Trained) -> None:
        trained.needs("keypoints")
        found = _detections(trained.detector(), trained.job).flat
        assert np.shape(found.extras.get("keypoints", ())) == (len(found), KEYPOINTS, 3), "give the extra `keypoints`"
        middles = found.extras["keypoints"][..., :2].mean(axis=1)
        inside = ((found.boxes[:, :2] < middles) & (middles < found.boxes[:, 2:])).all(axis=1)
        assert inside.mean() > 0.5, "most poses lie outside their boxes"

    def test_its_bundle_gives_the_same_boxes(self, trained: Trained, tmp_path: Path) -> None:
        trained.needs("new_images")
        self._write_bundle(trained, tmp_path)
        model = Model(tmp_path, trust_code=True, threads=1, provider="cpu")
        paths = [image.path for image in trained.job.scored]
        found = model.stream(paths) if trained.trainer.abilities.ordered else map(model, paths)
        for boxes, expected in zip(found, _detections(trained.detector(), trained.job), strict=True):
            _assert_same_boxes(boxes, expected)

    def _write_bundle(self, trained: Trained, folder: Path) -> None:
        job, file = trained.job, "network.onnx" if trained.trainer.abilities.onnx else "network.safetensors"
        if trained.trainer.abilities.onnx:
            trained.trainer.export(job.recipe, job.data.classes, trained.weights, folder / file)
        else:
            (folder / file).write_bytes(encode_tensors(trained.weights))
        members = (Member.of(file, 1, self.trainer, job.recipe),)
        Bundle(key="contract", classes=job.data.classes, members=members, fusion_iou=None, card={}).write(folder)


def _needs_clips(can: Abilities) -> bool:
    return can.ordered or can.fixed_camera


def _blocks(folder: Path, counts: Sequence[int], split: str, classes: int, can: Abilities) -> Dataset:
    """Images of bright blocks on noise, with `counts` objects. They are a fixed camera's clip, if that is needed."""
    images, truth, is_clip = [], [], _needs_clips(can)
    for number, count in enumerate(counts):
        pixels, boxes = _picture((count, *SIZE), [number, *split.encode()], fixed=is_clip)
        path = folder / f"{split}-{number}.png"
        cv2.imwrite(str(path), pixels)
        image = Image(path.name, str(path), *SIZE, digest_of(path.read_bytes()), split=split)
        images.append(replace(image, clip=split, frame=number + 1) if is_clip else image)
        truth.append(_objects(boxes, classes))
    kinds = tuple(Category(number + 1, f"block {number + 1}") for number in range(classes))
    return Dataset("coco", kinds, tuple(images), DetectionSet.stack(truth), np.ones((len(counts), classes), bool))


def _picture(layout: tuple[int, int, int], seed: Any, *, fixed: bool = False) -> tuple[np.ndarray, np.ndarray]:
    (count, width, height), rng = layout, np.random.default_rng(seed)
    pixels = (np.random.default_rng(0) if fixed else rng).integers(0, 80, (height, width, 3), np.uint8)
    left, top = np.arange(count) * (width // 4) + rng.integers(2, 6, count), rng.integers(4, height // 3, count)
    boxes = np.stack([left, top, left + 27, top + rng.integers(height // 3, height // 2, count)], 1)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] += 170
    return pixels, boxes


def _objects(boxes: np.ndarray, classes: int) -> Detections:
    area = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1, dtype=float)
    diagonal = np.linspace(boxes[:, :2], boxes[:, 2:], KEYPOINTS, axis=1, dtype=np.float32)
    keypoints = np.pad(diagonal, [(0, 0), (0, 0), (0, 1)], constant_values=2)
    extras = {"ignore": np.zeros(len(boxes), bool), "area": area, "keypoints": keypoints}
    return Detections(boxes, None, np.arange(len(boxes)) % classes, extras)


def _detections(detector: Detector, job: Job) -> DetectionSet:
    recipe: Recipe = job.recipe
    scored = replace(job.data, images=job.scored)  # prediction reads no labels
    return suppress_all(predict_dataset(detector, scored, recipe.input, recipe.predict), recipe.suppress)


def _differing(first: Weights, second: Weights) -> list[str]:
    shared = first.keys() & second.keys()
    return sorted((first.keys() ^ second.keys()) | {n for n in shared if not np.array_equal(first[n], second[n])})


def _assert_same_boxes(found: Detections, expected: Detections) -> None:
    best = expected[np.argsort(-expected.scores)[:COMPARED]]
    assert len(best), "there are no boxes to compare"
    alike = (iou_matrix(best.boxes, found.boxes) > 0.99) & (np.abs(best.scores[:, None] - found.scores) < 1e-3)
    alike &= best.labels[:, None] == found.labels
    if "keypoints" in best.extras:
        assert "keypoints" in found.extras, "the keypoints are missing"
        alike &= np.abs(best.extras["keypoints"][:, None] - found.extras["keypoints"]).max(axis=(2, 3)) < 0.1
    assert alike.any(axis=1).all(), f"missing: {best.boxes[~alike.any(axis=1)].tolist()}"
