from dataclasses import replace

import numpy as np
import pytest
from box_samples import as_coco, awkward_scene, dataset_of, labels_of, random_boxes, run_pycocotools

from ablate.boxes.detections import Detections, DetectionSet
from ablate.data.dataset import ALL_CLASSES
from ablate.errors import InputError
from ablate.metrics.catalog import COCO_METRICS, METRICS
from ablate.metrics.matches import Matches, match


def pycocotools_figures(data, detections):
    evaluation = run_pycocotools(*as_coco(data, detections), "bbox", [1, 10, 10**6])
    precision, recall = evaluation.eval["precision"][..., -1], evaluation.eval["recall"]
    tables = {"ap50": precision[0, ..., 0], "ap75": precision[5, ..., 0]}
    tables |= {"ar1": recall[..., 0, 0], "ar10": recall[..., 0, 1]}
    for index, suffix in enumerate(["", "_small", "_medium", "_large"]):
        tables |= {f"ap{suffix}": precision[..., index], f"ar{suffix}": recall[..., index, -1]}
    for label, category in enumerate(data.classes):
        tables |= {f"ap/{category.name}": precision[:, :, label, 0], f"ar/{category.name}": recall[:, label, 0, -1]}
    return {name: table[table > -1].mean() for name, table in tables.items() if (table > -1).any()}


@pytest.mark.parametrize("seed", range(25))
def test_every_figure_equals_pycocotools(seed):
    data, detections = awkward_scene(seed, classes=1 + seed % 4)
    by_class = [f"{name}/{category.name}" for name in ("ap", "ar") for category in data.classes]
    ours = match(data, detections, "ap").summary([*COCO_METRICS, *by_class])
    assert ours == pytest.approx(pycocotools_figures(data, detections), abs=1e-12)


def test_truth_against_itself_is_perfect_at_1000_boxes_per_image():
    rng = np.random.default_rng(0)
    data = dataset_of([labels_of(random_boxes(rng, 1000)) for _ in range(3)])
    summary = match(data, data.truth).summary()
    assert summary["ap"] == summary["ar"] == 1
    assert summary["mmr"] < 1e-9


@pytest.mark.parametrize("draws", [1, 3, 140])
def test_resampling_equals_scoring_the_resampled_images(draws):
    data, detections = awkward_scene(draws, tied=False)
    weights = np.random.default_rng(draws).multinomial(len(data), np.full(len(data), 1 / len(data)), draws)
    weights[-1] = np.arange(len(data)) % 2
    matches = match(data, detections)
    checked = np.unique(np.linspace(0, draws - 1, 24).astype(int))
    drawn = [np.repeat(np.arange(len(data)), row) for row in weights[checked]]
    expected = [match(data.take(images), detections.take(images)).summary() for images in drawn]
    for name in METRICS.keys() & matches.summary().keys():
        values = [summary.get(name, np.nan) for summary in expected]
        assert matches.resampled(name, weights)[checked] == pytest.approx(values, abs=1e-6, nan_ok=True), name


def test_a_draw_without_objects_is_undefined():
    data = dataset_of([labels_of([[0, 0, 9, 9]]), labels_of([])])
    matches = match(data, data.truth)
    for repeats in (1, 5):
        values = matches.resampled("ap", [[1, 0], [0, 2], [0, 0]] * repeats)
        assert values == pytest.approx([1, np.nan, np.nan] * repeats, nan_ok=True)
    assert "ap_large" not in matches.summary()


def test_no_detections_score_zero():
    data = dataset_of([labels_of([[0, 0, 9, 9]])])
    summary = match(data, DetectionSet.stack([Detections.empty()])).summary()
    assert (summary["ap"], summary["ar"], summary["mmr"]) == (0, 0, 1)


def test_a_detection_inside_a_region_for_all_classes_changes_no_metric():
    data = dataset_of(
        [labels_of([[0, 0, 20, 20], [30, 0, 50, 20], [100, 100, 300, 300]], [0, 1, ALL_CLASSES], [0, 0, 1])], 2
    )
    boxes = [[0, 0, 20, 18], [30, 0, 50, 20], [60, 0, 80, 20], [110, 110, 130, 130], [150, 150, 170, 170]]
    found = Detections(boxes, [0.5, 0.4, 0.6, 0.9, 0.8], [0, 1, 1, 0, 1])
    uncapped = [name for name in METRICS if name != "ar1"]  # as in pycocotools, it uses up a place under a cap
    with_them, without = (match(data, DetectionSet.stack([boxes])).summary() for boxes in (found, found[:3]))
    assert [with_them.get(name) for name in uncapped] == [without.get(name) for name in uncapped]


def test_a_class_that_an_image_does_not_label_is_not_scored_there():
    data = dataset_of([labels_of([[0, 0, 20, 20], [50, 0, 70, 20]], [0, 1]), labels_of([[0, 0, 20, 20]])], 2)
    found = DetectionSet.stack([data.truth[0].but(scores=[0.5, 0.5]), data.truth[0]])
    assert match(data, found).summary()["ap"] == 0.75
    assert match(replace(data, labelled=np.array([[True, True], [True, False]])), found).summary()["ap"] == 1


def test_matches_survive_a_file(tmp_path):
    matches = match(*awkward_scene(0))
    np.savez(tmp_path / "matches.npz", **matches.to_arrays())
    assert Matches.from_arrays(np.load(tmp_path / "matches.npz")).summary() == matches.summary()


def test_a_box_repeated_thousands_of_times_on_both_sides_is_refused():
    data = dataset_of([labels_of([[0, 0, 9, 9]] * 4000)])
    with pytest.raises(InputError, match="repeated thousands of times"):
        match(data, data.truth)


def test_bad_input_is_named():
    data, detections = awkward_scene(0)
    with pytest.raises(InputError, match='Did you mean "ap50"'):
        match(data, detections, "ap_50")
    with pytest.raises(InputError, match="cover 2"):
        match(data, detections.take(np.arange(2)))
    with pytest.raises(InputError, match="not a finite number"):
        match(data, replace(detections, flat=detections.flat.but(scores=detections.flat.scores * np.nan)))
    with pytest.raises(InputError, match="whole numbers"):
        match(data, detections).resampled("ap", np.full((1, len(data)), 0.5))
