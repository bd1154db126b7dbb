"""One training of the cascade: each network in turn, on what the ones before it let through."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablate.inference.detector import Detector
from ablate.protocol import Checkpoint, Handle, Job, Weights

from ..devices import training_process
from ..loop import fit
from ..pipeline.loader import Loader
from ..settings import labelled_images
from ..state import load_weights, weights_of
from .cascade import Cascade, Judged
from .examples import Examples, view_of
from .networks import Network, build_networks
from .recipe import PASS_SCORES, STAGES, MtcnnLoss, MtcnnRecipe
from .windows import Octaves

MAX_PROPOSALS = 512  # kept for each training view


class Objective(nn.Module):
    def __init__(self, network: nn.Module, settings: MtcnnLoss) -> None:
        super().__init__()
        self.network, self.settings = network, settings

    def forward(self, batch: list[Tensor]) -> dict[str, Tensor]:
        pixels, classes, offsets, has_box = batch
        predicted, logits = (each.flatten(1) for each in self.network(pixels))
        errors = (predicted - offsets).abs().mean(dim=1) * has_box
        return {
            "classes": hardest_mean(logits, classes, self.settings.hardest),
            "box": self.settings.box_weight * errors.sum() / has_box.sum().clamp(min=1),
        }


def hardest_mean(logits: Tensor, classes: Tensor, share: float) -> Tensor:
    """The mean loss of the hardest `share` of the windows that have a class. Both tensors are [N, classes]."""
    known = classes >= 0
    losses = (functional.binary_cross_entropy_with_logits(logits, classes, reduction="none") * known).sum(dim=1)
    count = (share * known.any(dim=1).sum()).round().clamp(min=1)
    hardest = torch.arange(len(losses), device=losses.device) < count
    return (losses.sort(descending=True).values * hardest).sum() / count


def train(job: Job[MtcnnRecipe], handle: Handle) -> Weights:
    recipe, shared = job.recipe, replace(cast(Job, job), recipe=job.recipe.for_loop())
    with training_process(job) as device:
        views = Loader.for_job(shared, labelled_images(job.data, shared.recipe.input))
        networks = build_networks(recipe.model, len(job.data.classes)).to(device)
        saved = handle.restore()
        if saved:
            load_weights(networks, saved.arrays)
        cascade = Cascade(list(networks), recipe)
        proposals: list[Judged | None] = [None] * views.views
        for stage in range(STAGES):
            if stage:
                for index, before in enumerate(proposals):
                    image = Octaves(view_of(views, index).pixels)
                    proposals[index] = cascade.passed(stage - 1, image, before, PASS_SCORES[stage - 1], MAX_PROPOSALS)
            if saved and stage < saved.state["stage"]:
                continue
            examples = Examples(views, recipe, stage, cast(Network, networks[stage]).window, proposals)
            staged = _StageHandle(handle, stage, recipe.train.epochs, networks, saved)

            def detector(objective: Objective, stage: int = stage) -> Detector:
                return Cascade([*networks[:stage], objective.network], recipe)

            objective = Objective(networks[stage], recipe.loss)
            trained = fit(objective, cast(Loader, examples), shared, staged, device, detector)
            networks[stage].load_state_dict(trained.network.state_dict())  # it may be a moving average
        return weights_of(networks)


@dataclass(frozen=True)
class _StageHandle(Handle):
    """Reports every third of the stages' passes, so that a training has `epochs` steps, as a search expects."""

    handle: Handle
    stage: int
    epochs: int
    networks: nn.Module
    saved: Checkpoint | None

    def restore(self) -> Checkpoint | None:
        if self.saved is None or self.saved.state["stage"] != self.stage:
            return None
        return replace(self.saved, step=STAGES * self.saved.step - self.stage * self.epochs)

    def progress(self, fraction: float) -> None:
        self.handle.progress((self.stage + fraction) / STAGES)

    def report(
        self,
        step: int,
        metrics: Mapping[str, float],
        checkpoint: Checkpoint | None = None,
        detector: Detector | None = None,
    ) -> None:
        step, between = divmod(self.stage * self.epochs + step, STAGES)
        if checkpoint and not between:
            arrays, state = checkpoint.arrays | weights_of(self.networks), checkpoint.state | {"stage": self.stage}
            self.handle.report(step, {**metrics, "stage": self.stage + 1}, Checkpoint(step, arrays, state), detector)
