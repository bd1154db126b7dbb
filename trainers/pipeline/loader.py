"""The training batches. Each is a function of the seed, the epoch and the step, so no state needs saving."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch

from ablate.boxes.detections import Detections
from ablate.boxes.resize import fitted_sizes, paste
from ablate.boxes.tiles import tile_windows
from ablate.data.cache import resized_pixels
from ablate.data.dataset import Dataset
from ablate.plugins import load_plugin
from ablate.protocol import Job

from ..settings import PipelineInput
from .augment import CROPS, jitter
from .batch import Batch, Truth
from .masks import mask_patches
from .sample import Sample

Augmentation = Callable[[Sample, np.random.Generator], Sample]

MIN_TILE_SHARE = 0.2  # an object with less of itself in a tile is ignored there
CROP_DETAIL = 2  # crops are cut from pixels at up to twice the canvas's resolution
ORDER, SCALE, VIEW = range(3)  # independent random streams
NO_HEADS = Detections(np.empty((0, 4)), extras={"ignore": np.empty(0, bool)})


@dataclass(frozen=True)
class Loader:
    """A view is an image or one of its tiles. An epoch shows every view, and repeats some to fill its last batch."""

    data: Dataset
    settings: PipelineInput
    batch_size: int  # over all ranks
    seed: int = 0
    rank: int = 0
    ranks: int = 1
    heads: bool = False
    masks: bool = False

    @classmethod
    def for_job(cls, job: Job, data: Dataset, heads: bool = False, masks: bool = False) -> "Loader":
        recipe = job.recipe
        return cls(data, recipe.input, recipe.train.batch, job.seed, job.rank.index, job.rank.count, heads, masks)

    @property
    def views(self) -> int:
        return len(self.data) * math.prod(self.settings.tiles)

    def __len__(self) -> int:
        return math.ceil(self.views / self.batch_size)

    def epoch(self, epoch: int, device: torch.device, threads: int = 1) -> Iterator[Batch]:
        """This rank's share of each batch. Threads work ahead, as OpenCV and NumPy release the GIL."""
        order = np.resize(self._random(ORDER, epoch).permutation(self.views), (len(self), self.batch_size))

        def load(step: int) -> Batch:
            scale = self._random(SCALE, epoch, step).choice(self.settings.scales)
            return self._batch(order[step, self.rank :: self.ranks], epoch, self._canvas(scale)).to(device)

        with ThreadPoolExecutor(threads) as pool:
            ahead: deque[Future[Batch]] = deque()
            for step in range(len(self)):
                ahead.append(pool.submit(load, step))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)

    def sample(self, view: int, epoch: int, canvas: tuple[int, int]) -> Sample:
        """One augmented view, resized to fit the canvas."""
        settings, rng = self.settings, self._random(VIEW, epoch, view)
        mirror = rng.random() < 0.5  # drawn first, so that other augmentations leave the flips as they were
        sample = self._view(view, rng)
        if settings.crop != "none":
            sample = CROPS[settings.crop](sample, rng)
        sample = self._fitted(sample, canvas)
        if settings.flip and mirror:
            sample = sample.mirrored()
        if settings.jitter:
            sample = jitter(sample, rng)
        if settings.augment:
            augment: Augmentation = load_plugin(settings.augment)
            sample = self._fitted(augment(replace(sample, pixels=sample.pixels.copy()), rng), canvas)
        return sample.cropped(np.array([0, 0, *sample.size]))  # drops boxes that are empty or off the image

    def _random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])

    def _canvas(self, scale: float) -> tuple[int, int]:
        assert self.settings.size is not None
        return round(self.settings.size[0] * scale), round(self.settings.size[1] * scale)

    def _fitted(self, sample: Sample, canvas: tuple[int, int]) -> Sample:
        width, height = fitted_sizes(sample.size, canvas, self.settings.resize).tolist()
        return sample.resized((width, height))

    def _view(self, view: int, rng: np.random.Generator) -> Sample:
        """The view from the machine's cache: at its size on the canvas, or larger where a crop will enlarge it."""
        settings = self.settings
        index, tile = divmod(view, math.prod(settings.tiles))
        image = self.data.images[index]
        window = tile_windows(image.size, settings.tiles, settings.tile_overlap)[tile]
        extent = window[2:] - window[:2]
        size = fitted_sizes(extent, self._canvas(max(settings.scales)), settings.resize)
        if settings.crop != "none":
            size = np.rint(size * np.clip((extent / size).min(), 1, CROP_DETAIL)).astype(np.int64)
        whole = np.rint(size / extent * image.size).astype(np.int64)

        truth = self.data.truth[index]
        extras = {"ignore": truth.extras["ignore"]}
        if self.masks:
            extras |= mask_patches(truth.extras["mask"], truth.boxes, image.size, rng.spawn(1)[0])
        heads = self.data.heads[index] if self.heads and self.data.heads is not None else NO_HEADS
        pixels = resized_pixels(image, (int(whole[0]), int(whole[1])))
        sample = Sample(pixels, Detections(truth.boxes, None, truth.labels, extras), heads)
        sample = sample.moved(pixels, whole / image.size)
        if settings.tiles == (1, 1):
            return sample
        corner = np.minimum(np.rint(window[:2] * size / extent).astype(np.int64), whole - size)
        return sample.cropped(np.hstack([corner, corner + size]), MIN_TILE_SHARE)

    def _batch(self, views: np.ndarray, epoch: int, canvas: tuple[int, int]) -> Batch:
        samples = [self.sample(int(view), epoch, canvas) for view in views]
        images = np.empty((len(samples), canvas[1], canvas[0], 3), np.uint8)
        for sample, image in zip(samples, images, strict=True):
            paste(sample.pixels, image)
        indices = views // math.prod(self.settings.tiles)
        objects = Truth.stack([sample.objects for sample in samples], self.data.labelled[indices])
        if not self.heads:
            return Batch(torch.from_numpy(images), objects)
        assert self.data.heads_labelled is not None
        heads = Truth.stack([sample.heads for sample in samples], self.data.heads_labelled[indices, None])
        return Batch(torch.from_numpy(images), objects, heads)
