"""The published contract, over every trainer and head that ships. And that it fails a trainer that breaks it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from trainings import SLIM, SMALL

from ablate.contract import CPU, Reports, TrainerContract
from ablate.protocol import Device, Handle

EXAMPLE = Path(__file__).parents[2] / "examples" / "command"
TWO_STAGE = {key: value for key, value in SLIM.items() if key != "model.proposals"}  # which the data must size


class NetworkContract(TrainerContract):
    @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    @pytest.mark.parametrize("precision", ["fp32", "fp16", None])
    def test_it_trains_on_a_gpu_unasked_and_the_weights_run_on_a_cpu(self, trained, precision):
        trainer, job = trained.trainer, trained.job
        recipe = job.recipe.but(train=job.recipe.train.but(precision=precision))
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        weights = trainer.train(replace(job, recipe=recipe, device=Device()), Reports(job))
        assert torch.cuda.max_memory_allocated() > before
        canvases = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)
        on_gpu, on_cpu = (
            trainer.load(recipe, job.data.classes, weights, device)(canvases, recipe.predict)[0]
            for device in (Device(gpu=True), CPU)
        )
        np.testing.assert_allclose(on_gpu.scores[:10], on_cpu.scores[:10], atol=1e-4)


class TestDense(NetworkContract):
    trainer, settings = "dense", SMALL


class TestFasterRcnn(NetworkContract):
    trainer, settings = "two_stage", TWO_STAGE


class TestCommand(TrainerContract):
    trainer, folder = "command", EXAMPLE
    settings = yaml.safe_load((EXAMPLE / "study.yaml").read_text())["base"] | {"model.radius": 1}


@pytest.mark.slow
class TestTorchvision(NetworkContract):
    trainer, settings = "torchvision", SMALL | {"model.backbone": "resnet18", "input.size": 64, "train.batch": 4}


@pytest.mark.slow
class TestCascadeWithTheFaceRecipe(NetworkContract):
    trainer = "two_stage"
    settings = TWO_STAGE | {
        "model.arch": "cascade_rcnn",
        "model.concatenate": True,
        "train.hard_negatives": True,
        "train.hard_score": 0.01,
        "input.scales": [1, 1.25],
    }


@pytest.mark.slow
class TestGuided(NetworkContract):
    trainer, settings = "dense", SMALL | {"model.arch": "guided"}


@pytest.mark.slow
class TestRepPoints(NetworkContract):
    trainer, settings = "dense", SMALL | {"model.arch": "reppoints"}


@pytest.mark.slow
class TestYolo(NetworkContract):
    trainer, settings = "dense", SMALL | {"model.arch": "yolo"}


class Spoilt:
    """A trainer with one of its methods replaced."""

    def __init__(self, trainer, **methods):
        vars(self).update(methods, inner=trainer)

    def __getattr__(self, name):
        return getattr(self.inner, name)


class TestTheContractFails:
    trainer, settings, folder, classes = "dense", SMALL, None, 2
    trained, _resolved = (vars(TrainerContract)[name] for name in ("trained", "_resolved"))

    def test_a_detector_that_stops_at_300_boxes(self, trained, tmp_path):
        def load(*arguments):
            detect = trained.trainer.load(*arguments)
            return lambda *given: [each[:300] for each in detect(*given)]

        spoilt = replace(trained, trainer=Spoilt(trained.trainer, load=load))
        with pytest.raises(AssertionError, match="size its limits"):
            TestDense().test_it_takes_empty_and_very_dense_images(spoilt, tmp_path)

    @pytest.mark.parametrize(
        "check, change",
        [
            ("the_same_seed_gives_the_same_weights_with_or_without_scoring_midway", {"seed": 5}),
            ("another_seed_gives_other_weights", {"seed": 0}),
            ("it_starts_from_earlier_weights", {"initial": None}),
            ("it_resumes_from_a_checkpoint_to_the_same_weights", {}),
        ],
    )
    def test_a_trainer_that_ignores_part_of_its_job(self, trained, check, change):
        spoilt = Spoilt(trained.trainer, train=lambda job, _: trained.trainer.train(replace(job, **change), Handle()))
        with pytest.raises(AssertionError):
            getattr(TestDense(), f"test_{check}")(replace(trained, trainer=spoilt))

    @pytest.mark.parametrize("factor", [0.01, 1.05])
    def test_a_detector_whose_boxes_are_not_in_canvas_pixels(self, trained, factor, tmp_path):
        def load(*arguments):
            detect = trained.trainer.load(*arguments)
            return lambda *given: [each.but(boxes=each.boxes * factor) for each in detect(*given)]

        spoilt = replace(trained, trainer=Spoilt(trained.trainer, load=load))
        with pytest.raises(AssertionError, match="missing" if factor > 1 else "not xyxy"):
            if factor > 1:
                TestDense().test_its_bundle_gives_the_same_boxes(spoilt, tmp_path)
            else:
                TestDense().test_it_answers_in_the_pixels_of_any_canvas_whatever_the_batch(spoilt)
