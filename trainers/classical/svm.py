"""Trains templates by a linear SVM, in rounds that each choose the positives' windows and mine hard negatives."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ablate.boxes.detections import Array
from ablate.boxes.overlap import areas, iou_matrix
from ablate.errors import InputError

from .canvases import Canvases, sides
from .features import CELL, Level, patch, pyramid
from .settings import WindowRecipe
from .template import Response, Template

MINING_LEVELS = 3  # per octave; each round shifts them, and so sees other windows
FIRST_IMAGES = 32  # give the random negatives of the first round
IGNORED_SHARE = 0.5  # a window this far inside an ignore region is no negative
EASY = -1.05  # a negative that scores less holds up no margin, and leaves the cache
LATENT_IOU = 0.7
LATENT_SCALES = (2**-0.2, 1, 2**0.2)
MIN_POSITIVE_SCALE = 0.5  # of the smallest object that the pyramid finds: a smaller one is a blur


@dataclass
class Learner:
    template: Template
    rows: Array  # its objects, among `Canvases.objects`
    positives: Array | None = None  # [examples, features]
    negatives: Array | None = None  # the cache


class Rounds:
    def __init__(self, canvases: Canvases, recipe: WindowRecipe, seed: int) -> None:
        assert recipe.model.zoom is not None
        self.canvases, self.zoom = canvases, recipe.model.zoom
        self.settings: Any = recipe.train  # resolved, so that none is None
        self.rng = np.random.default_rng(seed)
        self.mirrors = (False, True) if recipe.input.flip else (False,)

    def learner(self, template: Template, rows: Array) -> Learner:
        sizes = np.sqrt(areas(self.canvases.objects.flat.boxes[rows]) / areas(template.box)) * self.zoom
        rows = rows[sizes >= min(MIN_POSITIVE_SCALE, np.median(sizes))]
        return Learner(template, np.sort(self.rng.permutation(rows)[: self.settings.positives]))

    def run(self, learners: list[Learner], *, latent: bool = False) -> dict[str, float]:
        """One round. With `latent`, each positive moves to its best window. An untrained root takes any negatives."""
        is_first = not any(each.template.root.any() for each in learners)
        mined = self._mine(learners, FIRST_IMAGES if is_first else self.settings.mined_images, at_random=is_first)
        losses = []
        for learner, new in zip(learners, mined, strict=True):
            if latent or learner.positives is None:
                learner.positives = self._positives(learner, latent)
            cached = [] if learner.negatives is None else list(learner.negatives)
            learner.negatives = np.array(list({row.tobytes(): row for row in cached + new}.values()))
            losses.append(self._fit(learner))
        kept = sum(len(each.negatives) for each in learners if each.negatives is not None)
        return {"loss": float(np.mean(losses)), "hard_negatives": kept}

    def _positives(self, learner: Learner, latent: bool) -> Array:
        objects, examples = self.canvases.objects, []
        images = objects.image_of_row[learner.rows]
        for image in np.unique(images):
            canvas = self.canvases.pixels(image)
            for mirror in self.mirrors:
                pixels, boxes = _shown(canvas, objects.flat.boxes[learner.rows[images == image]], mirror)
                examples += [positive(learner.template, pixels, box, latent) for box in boxes]
        return np.array(examples)

    def _mine(self, learners: list[Learner], most_images: int, *, at_random: bool) -> list[list[Array]]:
        """For each learner, the features of the highest-scoring windows in each image that hold no object."""
        mined: list[list[Array]] = [[] for _ in learners]
        labelled = self.canvases.data.labelled[:, [int(each.template.label) for each in learners]]
        chosen = labelled.copy()
        for column in chosen.T:
            column[self.rng.permutation(np.flatnonzero(column))[most_images:]] = False
        quotas = -(-self.settings.negatives // chosen.sum(axis=0).clip(1))
        for image in np.flatnonzero(chosen.any(axis=1)).tolist():
            truth = self.canvases.truth[image]
            pixels, boxes = _shown(self.canvases.pixels(image), truth.boxes, self.rng.choice(self.mirrors))
            zoom = self.zoom * 2 ** (-self.rng.random() / MINING_LEVELS)
            levels = list(pyramid(pixels, zoom, MINING_LEVELS, [each.template.window for each in learners]))
            for index in np.flatnonzero(chosen[image]):
                template, ignore = learners[index].template, truth.extras["ignore"]
                own = (truth.labels == template.label) | (truth.labels < 0)
                mined[index] += self._hardest(
                    template, levels, boxes[own & ~ignore], boxes[own & ignore], quotas[index], at_random
                )
        return mined

    def _hardest(
        self, template: Template, levels: list[Level], objects: Array, ignored: Array, quota: int, at_random: bool
    ) -> list[Array]:
        if not levels:
            return []
        responses = [Response(template, level) for level in levels]
        scores = np.concatenate([each.scores.ravel() for each in responses])
        boxes = np.concatenate([each.boxes(np.arange(each.scores.size)) for each in responses])
        order = self.rng.permutation(len(scores)) if at_random else np.argsort(-scores, kind="stable")
        hardest: list[int] = []
        for start in range(0, len(order), 256):  # in pieces, as an image may hold thousands of objects
            windows = order[start : start + 256]
            hardest += windows[is_background(boxes[windows], objects, ignored, self.settings.negative_iou)].tolist()
            if len(hardest) >= quota:
                break
        starts = np.cumsum([0, *(each.scores.size for each in responses)])
        owners = np.searchsorted(starts, hardest[:quota], side="right") - 1
        return [responses[at].features(window - starts[at]) for at, window in zip(owners, hardest, strict=False)]

    def _fit(self, learner: Learner) -> float:
        """Solves the SVM, empties the cache of easy negatives, and returns the objective."""
        from sklearn.exceptions import ConvergenceWarning  # a bundle runs without scikit-learn
        from sklearn.svm import LinearSVC

        positives, negatives, c = learner.positives, learner.negatives, self.settings.c
        assert positives is not None and negatives is not None
        if not len(negatives):
            raise InputError(
                "No window of the training images is free of objects, so there is nothing to tell them from. "
                "Raise input.size or train.negative_iou, or add images with background."
            )
        examples = np.concatenate([positives, negatives], dtype=np.float64)
        signs = np.repeat([1, -1], [len(positives), len(negatives)])
        mean = examples.mean(axis=0)  # HOG features all point one way, and centred ones converge far sooner
        examples -= mean
        svm = LinearSVC(C=c, loss="hinge", tol=0.05, intercept_scaling=3, random_state=self.rng.integers(1 << 31))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            vector = svm.fit(examples, signs).coef_[0]
        learner.template = learner.template.with_vector(vector, svm.intercept_[0] - vector @ mean)
        scores = svm.decision_function(examples)
        hardest = np.argsort(-scores[len(positives) :], kind="stable")[: self.settings.negatives]
        learner.negatives = negatives[hardest[scores[len(positives) + hardest] > EASY]]
        return vector @ vector / 2 + c * np.maximum(1 - signs * scores, 0).sum()


def positive(template: Template, canvas: Array, box: Array, latent: bool) -> Array:
    """The features of the window that fits `box` best; or, if `latent`, that scores best among those that fit well."""
    scale, size = float(np.sqrt(areas(template.box) / areas(box))), template.window + 2 * CELL
    choices: list[tuple[Response, int]] = []
    for factor in LATENT_SCALES if latent else (1,):
        response = Response(template, patch(canvas, box[:2] + sides(box) / 2, size, scale * factor))
        fits = iou_matrix(response.boxes(np.arange(response.scores.size)), box[None])[:, 0]
        if factor == 1:
            centred = response, response.scores.size // 2
        choices += [(response, window) for window in np.flatnonzero(fits >= LATENT_IOU).tolist() if latent]
    response, window = max([centred, *choices], key=lambda choice: choice[0].scores.flat[choice[1]])
    return response.features(window)


def is_background(windows: Array, objects: Array, ignored: Array, most_iou: float) -> Array:
    """[N] whether each window is clear of the objects, and mostly outside every ignore region."""
    iou = iou_matrix(windows, ignored)
    shared = iou * (areas(windows)[:, None] + areas(ignored)) / (1 + iou)
    inside = (shared > IGNORED_SHARE * areas(windows)[:, None]) | (iou >= most_iou)
    return (iou_matrix(windows, objects) < most_iou).all(axis=1) & ~inside.any(axis=1)


def _shown(canvas: Array, boxes: Array, mirror: bool) -> tuple[Array, Array]:
    if not mirror:
        return canvas, boxes
    width = canvas.shape[1]
    return np.ascontiguousarray(canvas[:, ::-1]), boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
