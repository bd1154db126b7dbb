"""Digests of what a recipe builds, to show that a setting changes something. Nothing is downloaded."""

import hashlib

import numpy as np
import torch
from ablate_trainers.dense.objective import Objective
from ablate_trainers.dense.recipe import DenseRecipe
from ablate_trainers.dense.training import loader_for
from ablate_trainers.devices import training_process
from ablate_trainers.group_pose import training as group_pose
from ablate_trainers.optimizers import build_optimizer, set_rate
from ablate_trainers.pipeline.loader import Loader
from ablate_trainers.settings import labelled_images
from ablate_trainers.two_stage.mining import Miner
from ablate_trainers.two_stage.objective import Objective as TwoStageObjective
from ablate_trainers.two_stage.recipe import TwoStageRecipe

from ablate.boxes.detections import Detections
from ablate.protocol import Job

VIEWS = 6  # enough for a random crop, flip or scale to show
SIDE = 96  # the loss is taken on a corner of the canvas, so that a recipe at full scale stays cheap


def training_fingerprint(recipe, data):
    """`recipe` is resolved, and `data` is the train split. Gives `model`, `batches`, `loss` and `optimizer`."""
    job = Job(recipe=recipe.but(train=recipe.train.but(batch=1)), data=data)
    with training_process(job) as device:
        loader_of, objective_of, anchors_of = _FAMILIES[type(recipe)]
        loader = loader_of(job)
        batches = [batch for batch, _ in zip(loader.epoch(0, device), range(VIEWS), strict=False)]
        objective = objective_of(recipe, len(data.classes)).to(device)
        anchors = anchors_of(objective.network)
        return {
            "model": _digest(repr(objective), anchors.tolist(), _trained(objective)),
            "batches": _digest(loader.views, recipe.train.batch, recipe.train.workers, *map(_batch_digest, batches)),
            "loss": _loss_digest(objective, max(batches, key=lambda batch: int(batch.objects.valid.sum()))),
            "optimizer": _optimizer_digest(recipe.train, recipe.train.epochs * -(-loader.views // recipe.train.batch)),
        }


def _last_round(job):
    """With a stand-in for the first round's detector, which sees an object in each image's corner."""
    recipe = job.recipe
    loader = Loader.for_job(job, labelled_images(job.data, recipe.input))
    if not recipe.train.hard_negatives:
        return loader
    corner = Detections([[0, 0, 9, 9]])
    return Miner(recipe, loader).loader_at(recipe.train.first_round, lambda canvases, _: [corner] * len(canvases))


_FAMILIES = {
    DenseRecipe: (loader_for, Objective, lambda network: network.head.shapes),
    TwoStageRecipe: (_last_round, TwoStageObjective, lambda network: network.rpn.shapes),
    group_pose.PoseRecipe: (group_pose.loader_for, group_pose.Objective, lambda network: network.anchors),
}


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _trained(objective):
    return [(name, tuple(each.shape)) for name, each in objective.named_parameters() if each.requires_grad]


def _batch_digest(batch):
    truths = [batch.objects] + ([batch.heads] if batch.heads else [])
    tensors = [batch.images, *(each for truth in truths for each in vars(truth).values() if each is not None)]
    return _digest(*((each.shape, hashlib.sha256(each.cpu().numpy().tobytes()).hexdigest()) for each in tensors))


@torch.no_grad()
def _loss_digest(objective, batch):
    """In eval mode, which needs no other ranks. The labels shrink with the canvas, so that all of them count."""
    factor = min(1.0, SIDE / max(batch.images.shape[1:3]))
    for truth in filter(None, (batch.objects, batch.heads)):
        for boxes in (truth.boxes, truth.regions, truth.mask_frames):
            if boxes is not None:
                boxes.mul_(factor)
    small = type(batch)(batch.images[:, :SIDE, :SIDE], batch.objects, batch.heads)
    return _digest({name: float(value) for name, value in objective.eval()(small).items()})


def _optimizer_digest(settings, steps):
    """Where the optimizer and its schedule take a small layer, at steps spread over the training."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(3, 2)
    optimizer = build_optimizer(layer, settings)
    for step in np.linspace(0, steps - 1, 12).astype(int):
        set_rate(optimizer, settings, int(step), steps)
        optimizer.zero_grad()
        layer(torch.ones(3)).square().sum().backward()
        optimizer.step()
    return _digest(layer.weight.tolist(), steps, settings.averaging, settings.clip, settings.precision)
