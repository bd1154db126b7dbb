"""The windows that one network learns from. Each pass is a function of the seed, the stage and the epoch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ablate.boxes.detections import Array, Detections
from ablate.boxes.overlap import areas, iou_matrix

from ..pipeline.loader import Loader
from ..pipeline.sample import Sample, clip
from .cascade import Judged
from .recipe import MtcnnLoss, MtcnnRecipe
from .windows import Octaves, Size, around, offsets_to, reshaped, sizes_of

SHUFFLED_VIEWS = 64  # whose windows are mixed, and so held in memory together
# Windows per view, for each stage: near each object, at random places, and from the stage before.
PER_OBJECT, RANDOM, PROPOSED = (16, 6, 4), (160, 8, 4), (0, 48, 24)
FEWEST_OBJECTS, MOST_OBJECTS = 4, 32  # a view counts as holding at least and at most so many
IGNORED_SHARE = 0.5  # a window with more of itself in an ignore region is not background


class Windows(NamedTuple):
    pixels: Array  # [N, height, width, 3] uint8
    classes: Array  # [N, classes] 1, 0, or -1 for no loss
    offsets: Array  # [N, 4] to the nearest object
    has_box: Array  # [N] bool: whether the offsets are learnt


def view_of(views: Loader, index: int) -> Sample:
    assert views.settings.size is not None
    return views.sample(index, 0, views.settings.size)


@dataclass(frozen=True)
class Examples:
    """Takes the place of a `Loader` in the shared loop."""

    views: Loader
    recipe: MtcnnRecipe
    stage: int
    window: Size
    proposals: Sequence[Judged | None]  # for each view, what the stage before lets through

    @property
    def _chunks(self) -> int:
        return math.ceil(self.views.views / SHUFFLED_VIEWS)

    def __len__(self) -> int:
        objects = self.views.data.objects.counts / math.prod(self.views.settings.tiles)
        per_view = np.mean([self._near(count) for count in objects]) + RANDOM[self.stage] + PROPOSED[self.stage]
        return self._chunks * math.ceil(per_view * self.views.views / self._chunks / self.views.batch_size)

    def epoch(self, epoch: int, device: torch.device, threads: int = 1) -> Iterator[list[torch.Tensor]]:
        """Batches, each with the fields of `Windows`."""
        rng = np.random.default_rng([self.views.seed, self.stage, epoch])
        shape = len(self) // self._chunks, self.views.batch_size
        for chunk in np.array_split(rng.permutation(self.views.views), self._chunks):
            fields = [np.concatenate(each) for each in zip(*(self.of_view(int(i), rng) for i in chunk), strict=True)]
            for rows in np.resize(rng.permutation(len(fields[0])), shape):
                yield [torch.from_numpy(field[rows]).to(device) for field in fields]

    def of_view(self, index: int, rng: np.random.Generator) -> Windows:
        sample = view_of(self.views, index)
        windows = np.vstack([self._near_objects(sample, rng), self._anywhere(sample, rng), self._proposed(index, rng)])
        labelled = self.views.data.labelled[index // math.prod(self.views.settings.tiles)]
        classes, offsets, has_box = label_windows(windows, self.window, sample.objects, labelled, self.recipe.loss)
        pixels = Octaves(sample.pixels).crops(windows, self.window)
        if self.recipe.input.flip and rng.random() < 0.5:
            pixels, offsets = pixels[:, :, ::-1], offsets[:, [2, 1, 0, 3]] * np.array([-1, 1, -1, 1], np.float32)
        return Windows(pixels, classes, offsets, has_box)

    def _near(self, objects: float) -> int:
        return round(PER_OBJECT[self.stage] * np.clip(objects, FEWEST_OBJECTS, MOST_OBJECTS)) if objects else 0

    def _near_objects(self, sample: Sample, rng: np.random.Generator) -> Array:
        assert self.recipe.model.min_size is not None
        boxes = sample.objects.boxes[~sample.objects.extras["ignore"]]
        boxes = boxes[sizes_of(boxes) >= self.recipe.model.min_size * self.recipe.model.scale_step]  # within reach
        boxes = reshaped(boxes[rng.integers(max(len(boxes), 1), size=self._near(len(boxes)))], self.window)
        spread = rng.choice([0.07, 0.07, 0.14, 0.35], (len(boxes), 1))  # the widest gives background beside objects
        shifts = spread * rng.normal(size=(len(boxes), 3))
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2 + shifts[:, :2] * (boxes[:, 2:] - boxes[:, :2])
        return around(centres, sizes_of(boxes) * np.exp(1.5 * shifts[:, 2]), self.window)

    def _anywhere(self, sample: Sample, rng: np.random.Generator) -> Array:
        """Mostly small, as the windows of a pyramid are."""
        assert self.recipe.model.min_size is not None
        count, smallest = RANDOM[self.stage], self.recipe.model.min_size
        sizes = smallest * max(min(sample.size) / smallest, 1) ** (rng.random(count) ** 2)
        return around(rng.random((count, 2)) * sample.size, sizes, self.window)

    def _proposed(self, index: int, rng: np.random.Generator) -> Array:
        proposals = self.proposals[index]
        boxes = np.empty((0, 4)) if proposals is None else proposals.boxes
        return reshaped(rng.permutation(boxes)[: PROPOSED[self.stage]], self.window)


def label_windows(
    windows: Array, window: Size, truth: Detections, labelled: Array, loss: MtcnnLoss
) -> tuple[Array, Array, Array]:
    """`classes`, `offsets` and `has_box`. Objects are compared in the window's shape, so that each can be matched."""
    objects, regions = truth[~truth.extras["ignore"]], truth.boxes[truth.extras["ignore"]]
    classes, offsets = np.zeros((len(windows), len(labelled)), np.float32), np.zeros((len(windows), 4), np.float32)
    overlap = np.zeros(len(windows))
    if len(objects):
        overlaps = iou_matrix(windows, reshaped(objects.boxes, window))
        nearest, overlap = overlaps.argmax(axis=1), overlaps.max(axis=1)
        classes[np.arange(len(windows)), objects.labels[nearest]] = overlap >= loss.positive_iou
        offsets[:] = offsets_to(objects.boxes[nearest], windows)
    ignored = (areas(clip(regions, windows[:, None])) > IGNORED_SHARE * areas(windows)[:, None]).any(axis=1)
    classes[(overlap < loss.positive_iou) & ((overlap >= loss.negative_iou) | ignored)] = -1
    classes[:, ~labelled] = -1
    return classes, offsets, overlap >= loss.box_iou
