"""The cascade's recipe. See docs/mtcnn.md."""

from typing import Annotated, Literal

from pydantic import Field

from ablate.data.dataset import BoxKind
from ablate.recipe import Count, Fraction, Input, Loss, Model, Positive, Predict, Recipe, Suppress

from ..settings import LoopRecipe, LoopTrain, PipelineInput

STAGES = 3
MIN_SIDE = 8  # what the first network's convolutions need
PASS_SCORES = (0.5, 0.2)

Side = Annotated[int, Field(ge=MIN_SIDE, le=64, multiple_of=2)]
Share = Annotated[float, Field(gt=0, le=1)]


class MtcnnInput(Input):
    target: BoxKind = "full"
    """The box to learn: the `full` extent of an object, or its `visible` part."""
    flip: bool = True
    """Mirror half of the images."""


class MtcnnModel(Model):
    window: tuple[Side, Side] | None = None
    """The first network's window, as width and height. The others see 2 and 4 times that. Shaped like the objects."""
    min_size: Annotated[float, Field(ge=4)] | None = None
    """The smallest object sought: the square root of its area, in canvas pixels. Chosen from the objects' size."""
    scale_step: Annotated[float, Field(ge=0.5, le=0.95)] = 0.709
    """Each level of the image pyramid is this much smaller than the one before."""
    width: Annotated[float, Field(ge=0.125, le=4)] = 1.0
    """Multiplies the channels of the second and third networks."""


class MtcnnLoss(Loss):
    positive_iou: Share = 0.65
    """A window that overlaps an object this much learns its class."""
    box_iou: Share = 0.4
    """A window that overlaps an object this much learns its box."""
    negative_iou: Share = 0.3
    """A window that overlaps every object less is background."""
    hardest: Share = 0.7
    """The share of a batch's class losses, largest first, that is learnt from."""
    box_weight: Positive = 2.0
    """The weight of the L1 loss on the corners."""


class MtcnnTrain(LoopTrain):
    epochs: Count = 12
    """Passes over the training images, for each of the three networks."""
    batch: Annotated[int, Field(ge=2)] | None = None
    """Windows per step: 64."""


class MtcnnPredict(Predict):
    stages: Literal[1, 2, 3] = 3
    """Stop after this many networks."""
    pass_scores: tuple[Fraction, Fraction] = PASS_SCORES
    """The scores that a window needs to pass the first network, and the second."""


class MtcnnRecipe(Recipe):
    input: MtcnnInput = MtcnnInput()
    model: MtcnnModel = MtcnnModel()
    loss: MtcnnLoss = MtcnnLoss()
    train: MtcnnTrain = MtcnnTrain()
    predict: MtcnnPredict = MtcnnPredict()
    suppress: Suppress = Suppress(iou=0.3)  # windows that half cover an object never learn that they are wrong

    def for_loop(self) -> LoopRecipe:
        """What the shared loader and loop read. The loader must not move the pixels under stored proposals."""
        views = PipelineInput.model_validate(self.input.model_dump() | {"flip": False})
        return LoopRecipe(input=views, train=self.train, predict=self.predict, suppress=self.suppress)
