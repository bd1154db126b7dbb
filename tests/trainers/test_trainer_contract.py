"""What every trainer must do, for the abilities that it declares. A new trainer joins `TRAINERS`."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.torchvision_example import TorchvisionTrainer
from trainings import SMALL, Recorder, blocks, random_boxes, resolved, same_weights

from ablate.boxes.detections import Detections, DetectionSet
from ablate.protocol import Device, Handle, Job

CPU = Device(gpu=False)
TRAINERS = {
    "dense": (DenseTrainer(), SMALL),
    "torchvision": (TorchvisionTrainer(), {"input.size": 64, "train.epochs": 2, "train.batch": 4}),
}


@pytest.fixture(scope="module", params=TRAINERS)
def case(request, data):
    trainer, base = TRAINERS[request.param]
    recipe = resolved(data, {"predict.min_score": 0, "predict.max_candidates": 50}, base, trainer)
    job, handle = Job(recipe=recipe, data=data, device=CPU), Recorder(predict=recipe.predict)
    return trainer, job, handle, trainer.train(job, handle)


def test_resolving_twice_changes_nothing_and_the_named_modules_exist(case):
    trainer, job, _, _ = case
    assert trainer.resolve(job.recipe, job.data) == job.recipe
    assert all(find_spec(name) for name in trainer.modules(job.recipe))


def test_the_seed_decides_the_result_and_scoring_midway_does_not(case):
    trainer, job, _, weights = case
    assert same_weights(trainer.train(job, Handle()), weights)
    assert not same_weights(trainer.train(replace(job, seed=1), Handle()), weights)


def test_it_reports_every_epoch_and_resumes_exactly(case):
    trainer, job, handle, weights = case
    assert [checkpoint.step for checkpoint in handle.checkpoints] == [1, 2]
    assert same_weights(trainer.train(job, Recorder(handle.checkpoints[0])), weights)


def test_the_loaded_detector_answers_in_the_pixels_of_any_canvas(case):
    trainer, job, _, weights = case
    detect = trainer.load(job.recipe, job.data.classes, weights, CPU)
    canvases = np.random.default_rng(0).integers(0, 256, (2, 70, 200, 3), np.uint8)
    together, alone = detect(canvases, job.recipe.predict), detect(canvases[1:], job.recipe.predict)
    assert [len(found) for found in together] == [50, 50]
    np.testing.assert_allclose(together[1].scores, alone[0].scores, atol=1e-5)
    boxes = detect(canvases[:1], job.recipe.predict.but(max_candidates=10_000))[0].boxes
    np.testing.assert_allclose(np.median(boxes[:, :2] + boxes[:, 2:], axis=0) / 2, (100, 35), atol=15)


def test_it_takes_empty_and_very_dense_images(case, tmp_path):
    trainer, job, _, _ = case
    count, empty = 3000, blocks(tmp_path, counts=(0, 0, 0, 0))
    crowd = Detections(random_boxes(count, 100), extras={"ignore": np.zeros(count, bool), "area": np.ones(count)})
    dense = replace(empty, truth=DetectionSet.from_counts(crowd, [count, 0, 0, 0]))
    recipe, handle = job.recipe.but(train=job.recipe.train.but(epochs=1, batch=2)), Recorder()
    trainer.train(replace(job, recipe=recipe, data=dense), handle)
    assert 0 < handle.metrics[0]["loss"] < np.inf


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["fp32", "fp16", None])
def test_it_trains_on_a_gpu_unasked_and_the_weights_run_on_a_cpu(case, precision):
    trainer, job, _, _ = case
    recipe = job.recipe.but(train=job.recipe.train.but(precision=precision))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    weights = trainer.train(replace(job, recipe=recipe, device=Device()), Recorder(predict=recipe.predict))
    assert torch.cuda.max_memory_allocated() > before
    canvases = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)
    on_gpu, on_cpu = (
        trainer.load(recipe, job.data.classes, weights, device)(canvases, recipe.predict)[0]
        for device in (Device(gpu=True), CPU)
    )
    np.testing.assert_allclose(on_gpu.scores, on_cpu.scores, atol=1e-4)
