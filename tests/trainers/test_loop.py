import json

import numpy as np
import pytest
import torch
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.optimizers import build_optimizer, lr_share, set_rate
from ablate_trainers.settings import LoopTrain
from safetensors.numpy import load, save
from trainings import Recorder, resolved, same_weights

from ablate.protocol import Checkpoint, Device, DivergedError, Handle, Job


def train(data, settings, handle=None):
    return DenseTrainer().train(
        Job(recipe=resolved(data, settings), data=data, device=Device(gpu=False)), handle or Handle()
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"train.optimizer": "sgd", "train.schedule": "step", "model.arch": "ssd", "input.crop": "min_iou"},
        {"train.averaging": "ema", "train.schedule": "one_cycle", "model.masks": True, "input.jitter": True},
        {"train.precision": "fp16", "input.size": 32, "train.epochs": 2},
    ],
    ids=str,
)
def test_a_resumed_training_equals_an_unbroken_one(data, settings):
    settings, first = {"train.epochs": 3} | settings, Recorder()
    unbroken = train(data, settings, first)
    for reached in first.checkpoints:
        stored = Checkpoint(reached.step, load(save(reached.arrays)), json.loads(json.dumps(reached.state)))
        again = Recorder(stored)
        assert same_weights(train(data, settings, again), unbroken)
        assert again.metrics == first.metrics[reached.step :]


def test_a_runaway_rate_is_reported_as_divergence(data):
    with pytest.raises(DivergedError, match=r"Lower train\.lr"):
        train(data, {"train.lr": 1e20, "train.optimizer": "sgd"})


def test_averaging_returns_the_moving_average_of_every_steps_weights(data):
    settings, steps, name = {"train.batch": 4, "train.epochs": 4}, Recorder(), "network.head.box_outputs.0.weight"
    train(data, settings, steps)
    expected = np.average([reached.arrays[f"model.{name}"] for reached in steps.checkpoints], 0, [1, 1, 2, 4])
    averaged = train(data, settings | {"train.averaging": "ema"})
    np.testing.assert_allclose(averaged[name.removeprefix("network.")], expected, atol=1e-7)


def test_mixed_precision_stays_close_to_fp32(data):
    full, mixed = Recorder(), Recorder()
    train(data, {"train.epochs": 1}, full)
    train(data, {"train.epochs": 1, "train.precision": "bf16"}, mixed)
    assert 0 < abs(mixed.metrics[0]["loss"] / full.metrics[0]["loss"] - 1) < 0.2


@pytest.mark.parametrize(
    ("schedule", "theirs"),
    [
        ("cosine", lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 120)),
        ("step", lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, [80, 110])),
    ],
)
def test_schedules_equal_torchs(schedule, theirs):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = theirs(optimizer)
    for step in range(120):
        assert lr_share(LoopTrain(schedule=schedule), step, 120) == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()


def test_one_cycle_follows_torchs_rate_and_momentum():
    settings, layer = (
        LoopTrain(schedule="one_cycle", lr=1, momentum=0.9, warmup=300, optimizer="sgd", weight_decay=0),
        torch.nn.Linear(1, 1),
    )
    ours, theirs = build_optimizer(layer, settings), build_optimizer(layer, settings)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(theirs, 1, 1000)
    for step in range(999):
        set_rate(ours, settings, step, 1000)
        for name in ("lr", "momentum"):
            assert ours.param_groups[0][name] == pytest.approx(theirs.param_groups[0][name], abs=0.01)
        theirs.step()
        scheduler.step()


def test_the_warm_up_rises_evenly_to_the_peak():
    shares = [lr_share(LoopTrain(schedule="constant", warmup=3), step, 100) for step in range(5)]
    assert shares == [0.25, 0.5, 0.75, 1, 1]
