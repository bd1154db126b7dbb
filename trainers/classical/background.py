"""Background subtraction for fixed cameras, with OpenCV's MOG2 or KNN. Each patch of foreground is a box.

Training keeps each camera's empty scene, from which a clip of that camera starts, and the sizes of the objects.
"""

from functools import partial
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import Field

from ablate.boxes.detections import Array, Detections
from ablate.boxes.overlap import areas, iou_matrix
from ablate.boxes.resize import fitted_sizes, paste, resize
from ablate.data.clips import recordings_of
from ablate.data.dataset import Category, Dataset
from ablate.inference.defaults import resolve_shared
from ablate.inference.detector import Detector
from ablate.inference.ordered import Ordered
from ablate.protocol import Abilities, Device, Handle, Job, Trainer, Weights
from ablate.recipe import Fraction, Model, Positive, Predict, Recipe

from .canvases import Canvases, one_class, sides, spread

_Side = Annotated[int, Field(ge=1, le=99)]

THRESHOLDS = {"mog2": 16.0, "knn": 400.0}  # OpenCV's defaults
SCENE_FRAMES = 41
SCENE_QUANTILES = (0.5, 0.25, 0.75)  # of each pixel over those frames: the empty scene, and how it flickers
SHAPES = 64
SAME_LEVELS, SAME_SHARE = 16, 0.4  # a frame shows a known scene if this share of its pixels is within these levels
PRIMING = 12  # showings of the scene that make it the background
MIN_HISTORY = 20  # an unknown scene is learnt quickly at first; with less, MOG2 takes every object for a shadow
FOREGROUND = 255  # shadows are 127


class BackgroundModel(Model):
    scenes: bool = True
    """Start a clip from its camera's empty scene, if training saw that camera. Otherwise from its own first frame."""


class BackgroundPredict(Predict):
    method: Literal["mog2", "knn"] = "mog2"
    """A mixture of Gaussians for each pixel, or its nearest neighbours among earlier values."""
    history: Annotated[int, Field(ge=MIN_HISTORY)] = 500
    """Frames that the model remembers. Whoever stands still for about a tenth of them becomes background."""
    threshold: Positive | None = None
    """The squared distance from which a pixel is foreground: 16 for `mog2`, in variances, and 400 for `knn`."""
    shadows: bool = True
    """Count a darkened pixel as background."""
    opening: _Side = 3
    """Specks narrower than this many pixels are removed."""
    closing: _Side = 7
    """Gaps narrower than this many pixels are filled."""
    min_area: Fraction = 0.25
    """The smallest box, as a share of the area of a small object."""


class BackgroundRecipe(Recipe):
    model: BackgroundModel = BackgroundModel()
    predict: BackgroundPredict = BackgroundPredict()


class BackgroundTrainer(Trainer[BackgroundRecipe]):
    recipe = BackgroundRecipe
    abilities = Abilities(ordered=True, fixed_camera=True, torch=False)

    def resolve(self, recipe: BackgroundRecipe, data: Dataset) -> BackgroundRecipe:
        one_class(data, "trainer", "background subtraction")
        predict = recipe.predict.but(threshold=recipe.predict.threshold or THRESHOLDS[recipe.predict.method])
        apart = recipe.suppress.but(method="none")  # patches do not overlap
        return resolve_shared(recipe.but(train=recipe.train.but(epochs=1), predict=predict, suppress=apart), data)

    def train(self, job: Job[BackgroundRecipe], handle: Handle) -> Weights:
        canvases = Canvases(job.data, job.recipe.input)
        boxes = canvases.objects.flat.boxes
        weights = {"shapes": sides(boxes[np.argsort(areas(boxes), kind="stable")[spread(len(boxes), SHAPES)]])}
        for number, frames in enumerate(recordings_of(job.data) if job.recipe.model.scenes else []):
            shown = [canvases.pixels(frame) for frame in frames[spread(len(frames), SCENE_FRAMES)]]
            scene = np.quantile(shown, SCENE_QUANTILES, axis=0, method="nearest")  # [3, H, W, 3]
            width, height = fitted_sizes(job.data.sizes[frames[0]], canvases.size, job.recipe.input.resize)
            weights[f"scene.{number}"] = np.ascontiguousarray(scene[:, :height, :width])
        handle.report(1, {})
        return weights

    def load(
        self, recipe: BackgroundRecipe, classes: tuple[Category, ...], weights: Weights, device: Device
    ) -> Detector:
        cv2.setNumThreads(device.threads)
        return Ordered(partial(Subtractor, recipe, weights))


class Subtractor:
    """Follows one clip."""

    def __init__(self, recipe: BackgroundRecipe, weights: Weights) -> None:
        self.input, self.shapes = recipe.input, weights["shapes"]
        self.scenes = [scene for name, scene in sorted(weights.items()) if name.startswith("scene.")]
        self.model: Any = None
        self.frames = 0

    def __call__(self, canvases: Array, settings: Any) -> list[Detections]:
        return [self._boxes(self._foreground(canvas, settings), settings) for canvas in canvases]

    def _foreground(self, canvas: Array, settings: BackgroundPredict) -> Array:
        if self.model is None:
            create = (
                cv2.createBackgroundSubtractorMOG2 if settings.method == "mog2" else cv2.createBackgroundSubtractorKNN
            )
            self.model = create(settings.history, settings.threshold, settings.shadows)
            scene = self._known_scene(canvas)
            for showing in range(PRIMING):
                self._apply(canvas if scene is None else scene[showing % len(scene)], -1)
            if scene is not None:
                self.frames = settings.history  # it has nothing to catch up on
        return self._apply(canvas, 1 / min(MIN_HISTORY + 2 * self.frames, settings.history)) == FOREGROUND

    def _apply(self, canvas: Array, rate: float) -> Array:
        self.frames += 1
        cv2.setRNGSeed(self.frames % (1 << 31))  # KNN draws from the thread's generator, which other clips use too
        return self.model.apply(canvas, learningRate=rate)

    def _known_scene(self, canvas: Array) -> Array | None:
        """The training scene that is most like this frame, if any is like it."""
        best, most = None, SAME_SHARE
        for scene in self.scenes:
            width, height = fitted_sizes(scene.shape[2:0:-1], canvas.shape[1::-1], self.input.resize).tolist()
            shown = np.empty((len(scene), *canvas.shape), np.uint8)
            for picture, place in zip(scene, shown, strict=True):
                paste(resize(picture, (width, height)), place)
            same = np.mean(cv2.absdiff(shown[0], canvas)[:height, :width].max(axis=2) <= SAME_LEVELS)
            best, most = (shown, same) if same > most else (best, most)
        return best

    def _boxes(self, foreground: Array, settings: BackgroundPredict) -> Detections:
        """A patch scores by how well it fills its box, and how like an object's that box is in size and shape."""
        mask = foreground.view(np.uint8)
        for operation, side in ((cv2.MORPH_OPEN, settings.opening), (cv2.MORPH_CLOSE, settings.closing)):
            mask = cv2.morphologyEx(mask, operation, np.ones((side | 1, side | 1), np.uint8))
        patches = cv2.connectedComponentsWithStats(mask)[2][1:]  # left, top, width, height, pixels
        shapes = self.shapes * np.min(mask.shape[::-1] / np.array(self.input.size))
        corners, sizes, box_areas = patches[:, :2], patches[:, 2:4], np.prod(patches[:, 2:4], axis=1)
        likeness = iou_matrix(*(np.hstack([0 * each, each]) for each in (sizes, shapes))).max(axis=1)
        found = Detections(np.hstack([corners, corners + sizes]), likeness * patches[:, 4] / box_areas)
        small = np.quantile(np.prod(shapes, axis=1), 0.05)
        found = found[(box_areas >= settings.min_area * small) & (found.scores >= settings.min_score)]
        return found[np.lexsort([*found.boxes.T, -found.scores])[: settings.max_candidates]]
