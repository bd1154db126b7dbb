"""The recipe keys that the sliding-window detectors, `hog` and `dpm`, share."""

from typing import Annotated

from pydantic import Field

from ablate.recipe import Count, Fraction, Input, Model, Positive, Predict, Recipe, Suppress, Train

Zoom = Annotated[float, Field(ge=0.05, le=8)]


class WindowInput(Input):
    flip: bool | None = True
    """Also learn from mirror images."""


class WindowModel(Model):
    cells: Annotated[int, Field(ge=4, le=400)] | None = None
    """An object's area in the window, in cells of 8 x 8 pixels. From 16 to 64, by the size of the small objects."""
    components: Annotated[int, Field(ge=1, le=8)] | None = 1
    """Templates per class. Its objects are divided among them by aspect ratio."""
    zoom: Zoom | None = None
    """The scale of the pyramid's largest level. Chosen so that small objects fill the window, and 2 at most."""


class WindowTrain(Train):
    epochs: Count = 3
    """Rounds of hard negative mining."""
    c: Positive | None = 0.01
    """The SVM's price of a margin violation."""
    positives: Count | None = 1000
    """The most objects that one template learns from."""
    negatives: Count | None = 2000
    """The windows mined for a template in a round, and the most that it keeps for the next."""
    negative_iou: Annotated[float, Field(gt=0, le=0.5)] | None = 0.3
    """A window is background if its IoU with every object of the class is lower."""
    mined_images: Count | None = 300
    """The most images searched in a round. Each round draws its own."""


class WindowPredict(Predict):
    levels: Annotated[int, Field(ge=1, le=20)] = 6
    """Scales searched per octave."""


class WindowSuppress(Suppress):
    iou: Fraction | None = 0.3
    """The overlap above which two boxes count as one object. Low, as a template also fires beside its object."""


class WindowRecipe(Recipe):
    input: WindowInput = WindowInput()
    model: WindowModel = WindowModel()
    train: WindowTrain = WindowTrain()
    predict: WindowPredict = WindowPredict()
    suppress: WindowSuppress = WindowSuppress()
