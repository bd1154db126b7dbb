"""MTCNN's cascade, as a trainer."""

import math

import numpy as np

from ablate.data.dataset import Category, Dataset
from ablate.errors import SettingError
from ablate.inference.detector import Detector
from ablate.protocol import Abilities, Device, Handle, Job, Trainer, Weights

from ..dense.pyramid_defaults import boxes_on_canvas, filled
from ..settings import labelled_images, resolve_loop
from .recipe import MIN_SIDE, MtcnnRecipe

WINDOW_AREA = 144  # the source's 12 x 12
MAX_ASPECT = 4
MISSED_SHARE = 0.03  # of the training objects are smaller than the default `min_size`


class MtcnnTrainer(Trainer[MtcnnRecipe]):
    recipe = MtcnnRecipe
    abilities = Abilities(resume=True, candidates=True, tiles=True)

    def resolve(self, recipe: MtcnnRecipe, data: Dataset) -> MtcnnRecipe:
        if not recipe.loss.negative_iou <= recipe.loss.box_iou <= recipe.loss.positive_iou:
            raise SettingError("loss.box_iou", "it must lie between loss.negative_iou and loss.positive_iou.")
        shared = recipe.but(train=filled(recipe.train, batch=64, warmup=20)).for_loop()
        data = labelled_images(data, shared.input)
        shared = resolve_loop(shared, data, lr_factor=2)
        boxes = boxes_on_canvas(data, shared.input)
        sides = boxes[:, 2:] - boxes[:, :2]
        window = recipe.model.window or window_for(float(np.median(sides[:, 1] / sides[:, 0])))
        # Never below the window's size, as enlarging the canvas adds cost and no detail.
        smallest = max(float(np.quantile(np.sqrt(sides.prod(axis=1)), MISSED_SHARE)), math.sqrt(math.prod(window)))
        model = filled(recipe.model, window=window, min_size=float(math.ceil(smallest)))
        assert shared.input.size is not None
        if model.min_size is not None and model.min_size**2 > math.prod(shared.input.size):
            raise SettingError("model.min_size", "no object this large fits the canvas. Lower it, or raise input.size.")
        return recipe.but(
            input=recipe.input.but(size=shared.input.size, tile_overlap=shared.input.tile_overlap),
            model=model,
            train=shared.train,
            predict=shared.predict,
            suppress=shared.suppress,
        )

    def modules(self, recipe: MtcnnRecipe) -> list[str]:
        return [f"{__package__}.training"]

    def train(self, job: Job[MtcnnRecipe], handle: Handle) -> Weights:
        from .training import train

        return train(job, handle)

    def load(self, recipe: MtcnnRecipe, classes: tuple[Category, ...], weights: Weights, device: Device) -> Detector:
        from ..devices import claim_device
        from ..state import load_weights
        from .cascade import Cascade
        from .networks import build_networks

        networks = build_networks(recipe.model, len(classes))
        load_weights(networks, weights)
        return Cascade(list(networks.to(claim_device(device))), recipe)


def window_for(aspect: float) -> tuple[int, int]:
    """Even sides, with about this height over width."""
    ratio = min(max(aspect, 1 / aspect), MAX_ASPECT)
    short = max(2 * math.ceil(math.sqrt(WINDOW_AREA / ratio) / 2), MIN_SIDE)
    long = 2 * round(short * ratio / 2)
    return (short, long) if aspect >= 1 else (long, short)
