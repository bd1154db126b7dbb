"""The recipe keys that the input pipeline and the loop read, for every family that uses them. No torch."""

import math
from dataclasses import replace
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import Field

from ablate.data.dataset import BoxKind, Dataset
from ablate.errors import SettingError
from ablate.inference.defaults import resolve_shared
from ablate.recipe import Count, Input, Plugin, Positive, Recipe, Train

NonNegative = Annotated[float, Field(ge=0)]

LEARNING_RATES = {"sgd": 0.02, "adam": 2e-3, "adamw": 2e-3}
WEIGHT_DECAYS = {"sgd": 1e-4, "adam": 0.0, "adamw": 0.05}
MOMENTA = {"sgd": 0.9, "adam": 0.8, "adamw": 0.8}
BATCHES = {0: 2, 500: 4, 2000: 8, 8000: 16}  # by the fewest views that get each
MAX_WARMUP_STEPS = 500
DIFFICULTY = np.array([0.5, 1, 1, 0, 0.5, 1])  # per step of blur, expression, illumination, invalid, occlusion, pose


class PipelineInput(Input):
    target: BoxKind = "full"
    """The box to learn: the `full` extent of an object, or its `visible` part."""
    max_difficulty: NonNegative | None = None
    """A face whose WIDER FACE attributes add up to more than this becomes an ignore region. The source uses 2."""
    flip: bool = True
    """Mirror half of the images."""
    crop: Literal["none", "min_iou", "visibility"] = "none"
    """`min_iou` is SSD's crop. `visibility` refuses crops that slice many objects, and ignores the slices."""
    jitter: bool = False
    """Vary brightness, contrast, saturation and hue."""
    scales: Annotated[tuple[Annotated[float, Field(ge=0.25, le=4)], ...], Field(min_length=1)] = (1.0,)
    """Each batch is trained at one of these multiples of `size`."""
    augment: Plugin | None = None
    """Your own augmentation, as `module:function`."""


class LoopTrain(Train):
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
    """`adam` adds its weight decay to the gradient; `adamw` applies it apart."""
    lr: Positive | None = None
    """The peak learning rate. Chosen to suit the optimizer."""
    weight_decay: NonNegative | None = None
    """Chosen to suit the optimizer. Biases and norms are never decayed."""
    momentum: Annotated[float, Field(gt=0, le=0.99)] | None = None
    """SGD's momentum (0.9), or Adam's first beta (0.8: a short memory suits a short training)."""
    batch: Count | None = None
    """Images per step, over all workers. Small for a small data set, which needs the steps."""
    schedule: Literal["cosine", "step", "one_cycle", "constant"] = "cosine"
    """How the learning rate falls after the warm-up."""
    warmup: Annotated[int, Field(ge=0)] | None = None
    """Steps over which the learning rate rises. A tenth of the training, and 500 at most; 30% for `one_cycle`."""
    averaging: Literal["none", "ema"] = "none"
    """`ema` keeps a moving average of the weights over about the last tenth of the training."""
    clip: Positive = 10.0
    """The gradient's norm is cut to this."""


class LoopRecipe(Recipe):
    input: PipelineInput = PipelineInput()
    train: LoopTrain = LoopTrain()


R = TypeVar("R", bound=LoopRecipe)


def labelled_images(data: Dataset, settings: PipelineInput) -> Dataset:
    """The images that label some class, with the kind of box that is to be learnt."""
    if settings.target == "visible" and "visible" not in data.truth.flat.extras:
        raise SettingError(
            "input.target", "the data has no visible boxes. Use data that has them, such as CrowdHuman, or write full."
        )
    if not data.labelled.any(axis=1).all():
        data = data.take(np.flatnonzero(data.labelled.any(axis=1)))
    return with_targets(data, settings)


def with_targets(data: Dataset, settings: PipelineInput) -> Dataset:
    """The data as it is learnt: the chosen kind of box, and no face that is too difficult."""
    data = data.with_boxes(settings.target)
    flat = data.truth.flat.but()
    if settings.max_difficulty is None or "attributes" not in flat.extras:
        return data
    flat.extras["ignore"] = flat.extras["ignore"] | (flat.extras["attributes"] @ DIFFICULTY > settings.max_difficulty)
    if flat.extras["ignore"].all():
        raise SettingError("input.max_difficulty", "every face is more difficult than this. Raise it, or remove it.")
    return replace(data, truth=replace(data.truth, flat=flat))


def resolve_loop(recipe: R, data: Dataset, lr_factor: float = 1.0) -> R:
    """Fills the shared and the loop's defaults. `data` comes from `labelled_images`."""
    recipe = resolve_shared(recipe, data)
    if "attributes" not in data.truth.flat.extras:  # not refused: the data of a pre-training may have them
        recipe = recipe.but(input=recipe.input.but(max_difficulty=None))
    train = recipe.train
    views = len(data) * math.prod(recipe.input.tiles)
    batch = train.batch or math.lcm(max(size for fewest, size in BATCHES.items() if views >= fewest), train.workers)
    if batch % train.workers:
        raise SettingError(
            "train.batch",
            f"{batch} images cannot be shared equally by {train.workers} workers. Write a multiple of {train.workers}.",
        )
    steps = train.epochs * math.ceil(views / batch)
    warmup = round(0.3 * steps) if train.schedule == "one_cycle" else min(steps // 10, MAX_WARMUP_STEPS)
    return recipe.but(
        train=train.but(
            batch=batch,
            momentum=train.momentum or MOMENTA[train.optimizer],
            lr=train.lr or LEARNING_RATES[train.optimizer] * lr_factor,
            weight_decay=WEIGHT_DECAYS[train.optimizer] if train.weight_decay is None else train.weight_decay,
            warmup=warmup if train.warmup is None else train.warmup,
        )
    )
