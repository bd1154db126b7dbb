"""What defines HOG, the deformable part model and Viola-Jones, each against an independent oracle."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from ablate_trainers.classical.canvases import Canvases, fit_shares, within
from ablate_trainers.classical.dpm import with_parts
from ablate_trainers.classical.features import CELL, Level, hog_blocks, pyramid
from ablate_trainers.classical.hog import opencv_people
from ablate_trainers.classical.kernels import correlate, distance_transform
from ablate_trainers.classical.svm import Rounds, is_background, positive
from ablate_trainers.classical.template import MIN_SQUARE_COST, Response
from ablate_trainers.classical.viola_jones import CascadePredict
from ablate_trainers.classical.windows import Training, blank
from scipy.signal import correlate as scipy_correlate

from ablate.boxes.detections import Detections, DetectionSet
from ablate.boxes.overlap import iou_matrix
from ablate.data.dataset import Category, Dataset, Image
from ablate.errors import SettingError
from ablate.inference.predict import predict_dataset
from ablate.inference.suppress import suppress_all
from ablate.metrics.matches import match
from ablate.protocol import Device, Handle, Job
from ablate.study.settings import Setting, build_recipe
from ablate.study.trainers import load_trainer

SIZE = (128, 96)
SMALL = {"input.size": SIZE, "model.cells": 12, "train.negatives": 120, "train.epochs": 1, "input.flip": False}


def texture(width, height, seed=0):
    return cv2.GaussianBlur(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8), (0, 0), 1.5)


def level_of(pixels):
    return Level(pixels, np.zeros(2), np.ones(2))


def figures(folder, count, seed, classes=1):
    """One ring on a post in each image, among bare rings and bare posts."""
    rng, images, boxes = np.random.default_rng(seed), [], []
    for number in range(count):
        pixels = texture(*SIZE, [seed, number])
        for kind, column in enumerate(rng.permutation(3)):
            radius = rng.integers(10, 14)
            x, top = 22 + 42 * column, rng.integers(4, 90 - 4 * radius)
            if kind != 1:
                cv2.circle(pixels, (x, top + radius), radius, (255, 255, 255), 2)
            if kind != 2:
                cv2.line(pixels, (x, top + 2 * radius), (x, top + 4 * radius), (255, 255, 255), 3)
            boxes += [[x - radius, top, x + radius, top + 4 * radius]] * (kind == 0)
        cv2.imwrite(str(path := folder / f"{seed}-{number}.png"), pixels)
        images.append(Image(path.name, str(path), *SIZE))
    extras = {"ignore": np.zeros(count, bool), "area": np.full(count, 1000.0)}
    truth = DetectionSet.from_counts(Detections(boxes, extras=extras), [1] * count)
    kinds = tuple(Category(number, f"sign {number}") for number in range(classes))
    return Dataset("coco", kinds, tuple(images), truth, np.ones((count, classes), bool))


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    return figures(tmp_path_factory.mktemp("signs"), 12, 0)


def resolved(name, data, settings):
    trainer = load_trainer(name)
    given = {key: Setting(value, "test") for key, value in settings.items()}
    return trainer, trainer.resolve(build_recipe(trainer.recipe, given, "test"), data)


def random_model(seed=0):
    rng, root = np.random.default_rng(seed), blank(0, 0.5, 8)
    model = with_parts(replace(root, root=rng.normal(0, 1, root.root.shape).astype(np.float32)), 3, 4)
    return model.with_vector(rng.normal(0, 0.05, len(model.vector)), 0.3)


def test_the_built_in_detector_gives_opencvs_own_score_in_every_window():
    pixels, hog = texture(96, 152), cv2.HOGDescriptor()
    hog.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
    corners, expected = hog.detect(pixels, hitThreshold=-100, winStride=(8, 8), padding=(0, 0))
    scores = Response(opencv_people(), level_of(pixels)).scores
    assert opencv_people().root.size == 3780 and scores.size == len(corners) == 20
    np.testing.assert_allclose(scores[corners[:, 1] // 8, corners[:, 0] // 8], np.ravel(expected), atol=1e-3)


def test_a_filters_response_equals_scipys():
    blocks, weights = hog_blocks(texture(80, 64), CELL), np.random.default_rng(0).normal(size=(36, 3, 4)).astype("f")
    np.testing.assert_allclose(correlate(blocks, weights), scipy_correlate(blocks, weights, "valid")[0], atol=1e-4)
    assert correlate(blocks[:, :2], weights).size == 0


@pytest.mark.parametrize("shape", [(9, 13), (1, 6), (5, 1)])
@pytest.mark.parametrize("cost", [(0.1, 0, 0.1, 0), (0.01, -0.3, 0.5, 0.4), (3, 1, 0.02, -0.1)])
def test_the_distance_transform_equals_brute_force(shape, cost):
    scores = np.random.default_rng(0).normal(size=shape).round(1).astype(np.float32)  # with ties
    best, rows, columns = distance_transform(scores, np.array(cost))
    for y, x in np.ndindex(shape):
        dy, dx = np.indices(shape) - np.array([y, x])[:, None, None]
        every = scores - np.tensordot(cost, [dx**2, dx, dy**2, dy], 1)
        assert best[y, x] == pytest.approx(every.max(), abs=1e-5)
        assert every[rows[y, x], columns[rows[y, x], x]] == pytest.approx(every.max(), abs=1e-5)


def test_a_window_scores_the_root_and_the_best_place_of_each_part_and_is_linear_in_its_features():
    model, level = random_model(), level_of(texture(72, 80))
    response, roots = Response(model, level), scipy_correlate(level.coarse, model.root, "valid")[0]
    parts = [scipy_correlate(level.fine, part, "valid")[0] for part in model.parts]
    assert (model.costs[:, ::2] >= np.float32(MIN_SQUARE_COST)).all()
    for window, (y, x) in enumerate(np.ndindex(roots.shape)):
        expected = roots[y, x] + model.bias
        for scores, anchor, cost in zip(parts, model.anchors, model.costs, strict=True):
            dy, dx = np.indices(scores.shape) - (anchor + np.array([2 * y, 2 * x]))[:, None, None]
            expected += np.max(scores - np.tensordot(cost, [dx**2, dx, dy**2, dy], 1))
        assert response.scores[y, x] == pytest.approx(expected, abs=1e-4)
        assert model.vector @ response.features(window) + model.bias == pytest.approx(expected, abs=1e-4)


def test_relabelling_never_lowers_a_positives_score():
    canvas, box = texture(*SIZE), np.array([40.0, 10, 76, 82])
    gains = [
        model.vector @ (positive(model, canvas, box, True) - positive(model, canvas, box, False))
        for model in map(random_model, range(6))
    ]
    assert min(gains) >= -1e-5 and max(gains) > 0.05


def test_parts_are_cut_where_the_root_has_its_positive_weight():
    root = blank(0, 0.5, 32)
    root.root[:, 1, 1], root.root[:, 7, 3], root.root[:, 4, 2] = 2, 1, -5
    centres = with_parts(root, 2, 4).anchors + 1  # of three fine blocks
    np.testing.assert_allclose(centres, [[3, 3], [15, 7]], atol=1)


def test_every_level_of_the_pyramid_maps_back_to_the_canvas():
    canvas = np.zeros((150, 210, 3), np.uint8)
    canvas[40:100, 60:150] = 255
    levels = list(pyramid(canvas, 1.5, 2, [np.array([64, 64])]))
    assert len(levels) == 6
    for level in levels:
        x, y, width, height = cv2.boundingRect((level.pixels[..., 0] > 127).astype(np.uint8))
        found = level.boxes(np.zeros(1), np.zeros(1), np.array([x, y, x + width, y + height]))
        np.testing.assert_allclose(found[0], [60, 40, 150, 100], atol=1 / level.scale.min())


def test_no_negative_overlaps_an_object_or_lies_in_an_ignore_region():
    windows = np.array([[0, 0, 10, 10], [7, 0, 17, 10], [110, 10, 120, 20], [94, 10, 104, 20], [96, 10, 106, 20]])
    clear = is_background(windows, np.array([[1, 0, 11, 10]]), np.array([[100, 0, 200, 100]]), 0.3)
    assert clear.tolist() == [False, True, False, True, False]


def test_mining_raises_the_margin_between_objects_and_the_hardest_negatives(signs):
    _, recipe = resolved("hog", signs, SMALL | {"train.c": 1})
    training = Training(Job(recipe=recipe, data=signs), Handle(), 2)
    [learner] = training.learners

    def hardest():
        rounds = Rounds(Canvases(signs, recipe.input), recipe, seed=9)
        [mined] = rounds._mine([learner], len(signs), at_random=False)
        return np.mean(np.array(mined) @ learner.template.vector + learner.template.bias)

    before = hardest()
    training.mine(2)
    assert hardest() < before - 0.2
    assert np.mean(learner.positives @ learner.template.vector + learner.template.bias) > 0.8


@pytest.mark.parametrize("name, settings", [("hog", {}), ("dpm", {"model.parts": 2})])
def test_it_learns_to_find_a_figure_among_its_halves(name, settings, signs, tmp_path):
    trainer, recipe = resolved(name, signs, SMALL | settings)
    weights, unseen = trainer.train(Job(recipe=recipe, data=signs), Handle()), figures(tmp_path, 8, 1)
    found = predict_dataset(
        trainer.load(recipe, signs.classes, weights, Device()), unseen, recipe.input, recipe.predict
    )
    assert match(unseen, suppress_all(found, recipe.suppress)).summary(["ap50"])["ap50"] > 0.9


def test_the_box_is_fitted_within_a_ready_made_window(signs):
    canvases = Canvases(signs, resolved("hog", signs, SMALL)[1].input)
    windows = iter(within(canvases.objects.flat.boxes, np.array([-0.25, 0, 1.25, 1.25])))
    shares = fit_shares(canvases, lambda _: Detections([next(windows), [0, 0, 2, 2]]), np.array([0.0, 0, 1, 1]))
    np.testing.assert_allclose(shares, [1 / 6, 0, 5 / 6, 0.8], atol=1e-5)


def drawn_face():
    pixels = np.full((120, 160, 3), 90, np.uint8)
    cv2.ellipse(pixels, (80, 60), (30, 40), 0, 0, 360, (200,) * 3, -1)
    for centre, axes in (((67, 50), (8, 4)), ((93, 50), (8, 4)), ((80, 82), (12, 3)), ((80, 70), (6, 2))):
        cv2.ellipse(pixels, centre, axes, 0, 0, 360, (70,) * 3, -1)
    return cv2.GaussianBlur(pixels, (0, 0), 2)


def test_viola_jones_gives_opencvs_boxes_and_heeds_its_settings(signs):
    def detect(stages=None, **settings):
        model = {"model.cascade": "frontalface_default", "model.stages": stages, "input.size": 32}
        trainer, recipe = resolved("viola_jones", signs, model)
        weights = trainer.train(Job(recipe=recipe, data=signs), Handle()) | {"shares": np.array([0, 0, 1, 1])}
        return trainer.load(recipe, signs.classes, weights, Device())(face[None], CascadePredict(**settings))[0].boxes

    face = drawn_face()
    theirs = cv2.CascadeClassifier(str(Path(cv2.data.haarcascades, "haarcascade_frontalface_default.xml")))
    [(x, y, width, height)] = theirs.detectMultiScale(face[..., 0].copy(), 1.05, 3)
    found = detect(scale_step=1.05, min_neighbours=3)
    assert found.tolist() == [[x, y, x + width, y + height]] and iou_matrix(found, np.array([[45, 25, 115, 95]])) > 0.5
    assert len(detect(min_neighbours=500)) == 0 < len(detect(stages=2, min_neighbours=500))


@pytest.mark.parametrize("views", [{"predict.flip": True}, {"predict.scales": [1, 1.5]}, {"predict.tiles": 2}])
def test_viola_jones_gives_an_object_once_however_many_views_show_it(views, signs):
    twice = DetectionSet.from_counts(Detections(np.array([[0, 0, 20, 20], [2, 1, 22, 21]]), np.array([0.9, 0.8])), [2])
    kept = [len(suppress_all(twice, resolved("viola_jones", signs, each)[1].suppress).flat) for each in ({}, views)]
    assert kept == [2, 1]


@pytest.mark.parametrize(
    "name, classes, settings, complaint",
    [
        ("hog", 2, {"model.svm": "opencv_people"}, "cannot tell 2 classes apart"),
        ("viola_jones", 2, {}, "cannot tell 2 classes apart"),
        ("background", 2, {}, "cannot tell 2 classes apart"),
        ("viola_jones", 1, {"model.stages": 99}, "has 30 stages"),
        ("dpm", 1, {"train.c": None}, "needs a value"),
    ],
)
def test_what_cannot_work_is_refused(name, classes, settings, complaint, tmp_path):
    with pytest.raises(SettingError, match=complaint):
        resolved(name, figures(tmp_path, 2, 0, classes), settings)


def test_settings_of_training_enter_no_key_of_the_built_in_detector(signs):
    built_in = {"model.svm": "opencv_people"}
    trainer, recipe = resolved("hog", signs, built_in)
    assert recipe == resolved("hog", signs, built_in | {"train.c": 5, "train.epochs": 9, "model.cells": 20})[1]
    assert trainer.resolve(recipe, signs) == recipe
