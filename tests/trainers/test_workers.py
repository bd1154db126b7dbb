"""Two real processes over gloo, on loopback."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from ablate_trainers.two_stage.trainer import TwoStageTrainer
from rank_tasks import norm_on_part, train_rank, train_two_stage
from trainings import SLIM, Recorder, resolved, same_weights

from ablate.protocol import Device, DivergedError, Job, Rank

ONE_STEP = {"train.optimizer": "sgd", "train.batch": 4, "train.epochs": 1, "train.lr": 1.0, "train.clip": 1e6}
# Without ReLUs, which rounding can tip either way, changing a gradient by a whole step.
SMOOTH = {"model.backbone": "rank_tasks:SmoothBackbone", "model.head_convs": 0}


@pytest.fixture(scope="module")
def pool():
    """The same two processes serve every test, as Ray's serve many trainings."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), os.putenv, ("GLOO_SOCKET_IFNAME", "lo")) as pool:
        yield pool


@pytest.fixture
def on_two_ranks(pool, data, tmp_path_factory):
    def run(task, settings, *arguments, seed=0, trainer=None):
        recipe = resolved(data, settings | {"train.workers": 2}, trainer=trainer)
        rendezvous = tmp_path_factory.mktemp("ranks") / "file"
        ranks = [Rank(index=index, count=2, rendezvous=rendezvous.as_uri()) for index in (0, 1)]
        jobs = [Job(recipe=recipe, data=data, seed=seed, device=Device(gpu=False), rank=rank) for rank in ranks]
        return [pool.submit(task, job, *arguments) for job in jobs]

    return run


def test_sync_norm_on_unequal_parts_equals_batch_norm_on_the_whole(on_two_ranks):
    inputs, weights = 3 * torch.randn(5, 4, 6, 7) + 2, torch.randn(5, 4, 6, 7)
    parts = [future.result() for future in on_two_ranks(norm_on_part, {}, inputs.numpy(), weights.numpy(), 2)]
    norm = torch.nn.BatchNorm2d(4)
    torch.nn.init.constant_(norm.weight, 1.5)
    outputs = norm(inputs.requires_grad_())
    (outputs * weights).sum().backward()
    close = {"atol": 1e-4, "rtol": 1e-5}
    np.testing.assert_allclose(np.concatenate([part["outputs"] for part in parts]), outputs.detach(), **close)
    np.testing.assert_allclose(np.concatenate([part["input_grad"] for part in parts]), inputs.grad, **close)
    np.testing.assert_allclose(sum(part["weight_grad"] for part in parts), norm.weight.grad, **close)
    np.testing.assert_allclose(sum(part["bias_grad"] for part in parts), norm.bias.grad, **close)
    for part in parts:
        np.testing.assert_allclose(part["running"], [norm.running_mean, norm.running_var], **close)


@pytest.mark.parametrize("arch", ["compact", "retinanet"])
@pytest.mark.parametrize("norm", ["sync", "bn"])
def test_two_workers_equal_one_on_the_whole_batch_only_with_sync_norm(on_two_ranks, data, arch, norm):
    """One step of SGD at a rate of 1 moves each weight by its gradient."""
    settings = ONE_STEP | SMOOTH | {"model.arch": arch}
    for seed in range(3):
        weights, handle = on_two_ranks(train_rank, settings | {"model.norm": norm}, Recorder(), seed=seed)[0].result()
        job = Job(recipe=resolved(data, settings), data=data, seed=seed, device=Device(gpu=False))
        alone, reports = train_rank(job, Recorder())
        gap = max(np.abs(weights[name] - alone[name]).max() for name in alone if "num_batches" not in name)
        assert gap < 1e-4 if norm == "sync" else gap > 1e-3
        assert (abs(handle.metrics[0]["loss"] - reports.metrics[0]["loss"]) < 1e-5) == (norm == "sync")


def test_two_workers_resume_exactly_with_every_branch_on(on_two_ranks):
    settings = {"model.norm": "sync", "model.heads": "labels", "model.masks": True, "loss.repulsion": True}
    settings |= {"input.tiles": [3, 1], "model.last_stride": 1, "train.averaging": "ema"}  # some tiles are empty
    (unbroken, handle), (other_rank, silent) = (
        each.result() for each in on_two_ranks(train_rank, settings, Recorder())
    )
    assert same_weights(unbroken, other_rank) and not silent.metrics
    resumed, _ = on_two_ranks(train_rank, settings, Recorder(handle.checkpoints[0]))[0].result()
    assert same_weights(resumed, unbroken)


@pytest.mark.slow
def test_two_workers_share_the_mining_and_end_with_the_same_cascade(on_two_ranks):
    settings = SLIM | {"model.arch": "cascade_rcnn", "model.norm": "sync"}
    settings |= {"train.hard_negatives": True, "train.hard_score": 0.01}
    ranks = on_two_ranks(train_two_stage, settings, Recorder(), trainer=TwoStageTrainer())
    (first, handle), (second, _) = (each.result(timeout=120) for each in ranks)
    assert same_weights(first, second)
    assert handle.checkpoints[-1].arrays["model.miner.boxes"].any(axis=(1, 2)).all()


def test_both_ranks_stop_when_a_training_diverges(on_two_ranks):
    for future in on_two_ranks(train_rank, {"train.lr": 1e20, "train.optimizer": "sgd"}, Recorder()):
        assert isinstance(future.exception(timeout=120), DivergedError)
