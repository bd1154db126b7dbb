"""Each architecture and loss learns a few real images by heart."""

import numpy as np
import pytest
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.torchvision_example import TorchvisionTrainer
from ablate_trainers.two_stage.trainer import TwoStageTrainer
from trainings import resolved

from ablate.data.load import load_dataset
from ablate.inference.predict import predict_dataset
from ablate.inference.suppress import suppress_all
from ablate.metrics.matches import match
from ablate.protocol import Device, Handle, Job

BY_HEART = {"input.size": [96, 80], "input.flip": False, "train.epochs": 80, "train.batch": 3}
TINY = {"model.backbone": "tiny"}


@pytest.fixture(scope="module")
def few(shared_data):
    return load_dataset(shared_data / "pedestrians").split("train").take(np.arange(3))


def ap50_after_training(trainer, data, settings):
    recipe = resolved(data, settings, BY_HEART, trainer)
    detector = trainer.load(recipe, data.classes, trainer.train(Job(recipe=recipe, data=data), Handle()), Device())
    candidates = predict_dataset(detector, data, recipe.input, recipe.predict)
    return match(data, suppress_all(candidates, recipe.suppress)).summary(["ap50"])["ap50"]


@pytest.mark.parametrize("arch", ["compact", "ssd", "retinanet", "atss"])
def test_each_architecture_overfits(few, arch):
    assert ap50_after_training(DenseTrainer(), few, TINY | {"model.arch": arch}) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model.arch": "guided"},
        {"model.arch": "reppoints"},
        {"model.arch": "yolo"},
        {"model.arch": "yolo", "train.optimizer": "sgd"},
        {"train.optimizer": "sgd"},
        {"train.optimizer": "adam", "train.schedule": "one_cycle", "train.averaging": "ema"},
        {"model.arch": "ssd", "loss.classes": "focal", "train.optimizer": "sgd"},
        {"model.arch": "retinanet", "loss.classes": "cross_entropy", "train.optimizer": "sgd"},
        {"model.arch": "atss", "model.neck": "hrfpn", "loss.box": "diou"},
        {"model.arch": "atss", "model.neck": "balanced_fpn", "model.last_stride": 1},
        {"model.quality": "soft_iou", "loss.box": "smooth_l1", "loss.repulsion": True, "model.norm": "group"},
        {"model.masks": True},
        {"model.arch": "ssd", "model.backbone": "vgg11", "model.pretrained": False, "input.size": 64},
    ],
    ids=str,
)
def test_each_other_part_overfits(few, settings):
    assert ap50_after_training(DenseTrainer(), few, TINY | settings) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model.arch": "faster_rcnn"},
        {"model.arch": "cascade_rcnn"},
        {"model.concatenate": True, "train.hard_negatives": True},
        {"model.roi_norm": False, "train.optimizer": "sgd", "train.epochs": 160},
    ],
    ids=str,
)
def test_each_two_stage_detector_overfits(few, settings):
    slim = {"model.proposals": 64, "loss.proposals": 64, "loss.roi_samples": 32}
    assert ap50_after_training(TwoStageTrainer(), few, TINY | slim | settings) > 0.9


@pytest.mark.slow
def test_the_torchvision_example_overfits(few):
    assert ap50_after_training(TorchvisionTrainer(), few, {"train.epochs": 140}) > 0.9
