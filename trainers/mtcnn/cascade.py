"""Detection: the first network scans an image pyramid, and each later one judges only what is left."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import nn

from ablate.boxes.detections import Array, Detections, DetectionSet
from ablate.boxes.nms import Decay, nms
from ablate.inference.detector import top_candidates
from ablate.recipe import Predict

from ..devices import true_fp32
from .networks import STRIDE, Network
from .recipe import STAGES, MtcnnPredict, MtcnnRecipe
from .windows import Octaves, moved_by, reshaped

LEVEL_IOU, STAGE_IOU = 0.5, 0.7  # of the NMS within a pyramid level, and between two networks
MARGIN = 2  # level pixels by which windows may overhang the image
CHUNK = 128  # crops per call, which keeps the maps in the processor's cache


class Judged(NamedTuple):
    boxes: Array  # [N, 4]
    scores: Array  # [N, classes]

    def thinned(self, min_score: float, iou: float, limit: int | None) -> "Judged":
        """The best boxes after an NMS that takes no notice of classes."""
        best = self.scores.max(axis=1)
        rows = np.flatnonzero(best >= min_score)
        found = DetectionSet.stack([Detections(self.boxes[rows], best[rows], extras={"row": rows})])
        kept = nms(found, Decay.GREEDY, iou, max_boxes=limit).flat.extras["row"]
        return Judged(self.boxes[kept], self.scores[kept])


class Cascade:
    """A detector. During training it holds only the networks trained so far."""

    def __init__(self, networks: Sequence[nn.Module], recipe: MtcnnRecipe) -> None:
        self.networks, self.recipe = cast(Sequence[Network], networks), recipe

    def __call__(self, canvases: Array, settings: Predict) -> list[Detections]:
        own = cast(MtcnnPredict, settings)
        stages = min(own.stages, len(self.networks))
        floors = [*own.pass_scores[: stages - 1], settings.min_score]
        found = []
        for canvas in canvases:
            image, passed = Octaves(canvas), None
            for stage, floor in enumerate(floors):
                passed = self.passed(stage, image, passed, floor, settings.max_candidates)
            assert passed is not None
            found += top_candidates(passed.boxes[None], passed.scores[None], settings)
        return found

    def passed(self, stage: int, image: Octaves, before: Judged | None, min_score: float, limit: int | None) -> Judged:
        """What one network lets through of what the one `before` it did."""
        network = self.networks[stage]
        if before is None:
            parts = [level.thinned(min_score, LEVEL_IOU, limit) for level in self.scan(image)]
        else:
            windows = reshaped(before.boxes, network.window)
            chunks = np.split(windows, range(CHUNK, len(windows), CHUNK))
            parts = [_judged(network, image.crops(chunk, network.window), chunk) for chunk in chunks]
        judged = Judged(*map(np.concatenate, zip(*parts, strict=True)))
        return judged if stage == STAGES - 1 else judged.thinned(min_score, STAGE_IOU, limit)

    def scan(self, image: Octaves) -> Iterator[Judged]:
        """Every window of each pyramid level, from the finest to the last that holds one."""
        network, model = self.networks[0], self.recipe.model
        assert model.min_size is not None
        window = np.array(network.window)
        step = model.min_size / math.sqrt(window.prod())  # canvas pixels per level pixel
        while True:
            size = np.maximum(np.ceil(np.array(image.size) / step).astype(int) + 2 * MARGIN, window)
            level = image.crops(step * (np.array([[0, 0, *size]]) - MARGIN), (int(size[0]), int(size[1])))
            cells = np.meshgrid(*map(np.arange, (size - window) // STRIDE + 1))
            corners = np.stack(cells, axis=-1).reshape(-1, 2) * STRIDE - MARGIN
            yield _judged(network, level, step * np.hstack([corners, corners + window]))
            if (size == window).any():
                return
            step /= model.scale_step


@torch.no_grad()
def _judged(network: Network, pixels: Array, windows: Array) -> Judged:
    device = network.outputs.weight.device
    with true_fp32(device):
        offsets, logits = network.eval()(torch.from_numpy(pixels).to(device))
    return Judged(moved_by(offsets.flatten(0, 2).cpu().numpy(), windows), logits.sigmoid().flatten(0, 2).cpu().numpy())
