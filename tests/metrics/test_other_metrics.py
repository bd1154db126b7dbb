"""Each metric against a plain, slow reading of its definition, or against pycocotools."""

from dataclasses import replace

import numpy as np
import pytest
from box_samples import as_coco, awkward_scene, dataset_of, jittered, labels_of, random_boxes, run_pycocotools
from pycocotools import mask
from scipy.optimize import linear_sum_assignment

from ablate.boxes.detections import Detections, DetectionSet
from ablate.errors import InputError
from ablate.metrics.catalog import METRICS
from ablate.metrics.diagnosis import error_counts, fddb_roc, miss_rate_curve, precision_recall_curve
from ablate.metrics.matches import match

A, B, C, NOWHERE = [0, 0, 20, 20], [100, 0, 120, 20], [200, 0, 220, 20], [300, 300, 320, 320]


def one_image(truth, boxes, scores=None, **extras):
    scores = np.linspace(0.9, 0.5, len(boxes)) if scores is None else scores
    return match(dataset_of([truth]), DetectionSet.stack([Detections(boxes, scores, extras=extras)]))


def overlaps(found, truth, regions=False):
    if not (len(found) and len(truth)):
        return np.zeros((len(found), len(truth)))
    xywh = (np.hstack([boxes[:, :2], boxes[:, 2:].astype(float) - boxes[:, :2]]) for boxes in (found, truth))
    return mask.iou(*xywh, [regions] * len(truth))


def crowd(seed, images=8):
    """Close neighbours, ignore regions, and boxes past the edge. No two scores or overlaps tie."""
    rng = np.random.default_rng(seed)
    truths, found = [], []
    for count in rng.choice([0, 3, 7], images):
        boxes = jittered(rng, np.repeat(random_boxes(rng, count, 440) - 20, 3, axis=0), 0.12)
        truths.append(labels_of(boxes, ignore=rng.random(len(boxes)) < 0.1))
        seen = np.vstack(
            [jittered(rng, np.repeat(boxes, rng.integers(3, size=len(boxes)), axis=0)), random_boxes(rng, 1)]
        )
        found.append(Detections(seen, np.r_[rng.random(len(seen) - 1), rng.random() / 2]))
    return dataset_of(truths), DetectionSet.stack(found)


def clipped_images(data, detections):
    for truth, found in zip(data.truth, detections, strict=True):
        boxes, ignore, found = truth.boxes.clip(0, 400), truth.extras["ignore"], found[np.argsort(-found.scores)]
        yield found.but(boxes=found.boxes.clip(0, 400)), boxes[~ignore], boxes[ignore]


@pytest.mark.parametrize("seed", range(6))
def test_miss_rate_follows_its_definition(seed):
    data, detections = crowd(seed, 30)
    verdicts = []
    for found, objects, regions in clipped_images(data, detections):
        table = overlaps(found.boxes, objects)
        for row, inside in enumerate((overlaps(found.boxes, regions, True) > 0.5).any(axis=1)):
            if table[row].max(initial=0) > 0.5:
                table[:, table[row].argmax()] = 0
                verdicts.append((found.scores[row], 1))
            elif not inside:
                verdicts.append((found.scores[row], 0))
    hits = np.array(sorted(verdicts, reverse=True))[:, 1]
    points = np.searchsorted(np.cumsum(1 - hits) / len(data), np.logspace(-2, 0, 9)).clip(max=len(hits) - 1)
    rates = 1 - np.cumsum(hits)[points] / len(data.objects.flat)
    matches = match(data, detections, "mmr")
    assert matches.summary()["mmr"] == pytest.approx(np.exp(np.log(rates).mean()))
    assert miss_rate_curve(matches)[1][16:49:4] == pytest.approx(rates)


@pytest.mark.parametrize("seed", range(12))
def test_jaccard_equals_the_hungarian_method_at_every_threshold(seed):
    data, detections = crowd(seed)
    matches = match(data, detections, "jaccard")
    expected = {}
    for threshold in np.arange(10) / 10:
        indices = []
        for found, objects, regions in clipped_images(data, detections.where(detections.flat.scores > threshold)):
            table = overlaps(found.boxes, objects)
            rows, columns = linear_sum_assignment(table * (table > 0.5), maximize=True)
            matched = table[rows, columns] > 0.5
            left = np.vstack([np.delete(found.boxes, rows[matched], 0), np.delete(objects, columns[matched], 0)])
            union = matched.sum() + np.sum(~(overlaps(left, regions, True) > 0.5).any(axis=1))
            indices += [matched.sum() / union] if union else []
        expected[threshold] = np.mean(indices)
        assert matches.summary(thresholds={"jaccard": threshold})["jaccard"] == pytest.approx(expected[threshold])
    assert matches.summary()["jaccard"] == pytest.approx(max(expected.values()))
    assert expected[matches.thresholds()["jaccard"]] == pytest.approx(max(expected.values()))


def test_known_values():
    summary = one_image(labels_of([A, B]), [A, NOWHERE, B]).summary()
    assert (summary["voc_ap"], summary["voc07_ap"]) == pytest.approx((5 / 6, (6 + 5 * 2 / 3) / 11))
    assert one_image(labels_of([A, B]), [A]).summary()["mmr"] == pytest.approx(0.5)
    assert one_image(labels_of([A, B]), [A, NOWHERE], [1, 1]).summary()["jaccard"] == pytest.approx(1 / 3)


def test_voc_looks_only_at_the_best_truth_and_excuses_difficult_ones():
    summary = one_image(labels_of([A, [0, 0, 20, 26]]), [A, [0, 0, 20, 21]]).summary()
    assert (summary["voc_ap"], summary["ap50"]) == (0.5, 1)
    truth = labels_of([A, B], ignore=[1, 0], difficult=[True, False])
    assert one_image(truth, [A, A, B]).summary()["voc_ap"] == 1
    assert one_image(truth, [[0, 0, 5, 5], B]).summary()["voc_ap"] == 0.5  # inside it, but not on it


@pytest.mark.parametrize("seed", range(4))
def test_f1_and_counts_are_taken_at_the_best_of_all_thresholds(seed):
    data, detections = awkward_scene(seed)
    f1, errors = {}, {}
    for threshold in np.unique(detections.flat.scores):
        evaluation = run_pycocotools(
            *as_coco(data, detections.where(detections.flat.scores >= threshold)), "bbox", [999]
        )
        hits, seen = 0, np.zeros(len(data))
        for cell in evaluation.evalImgs:
            if cell and cell["aRng"] == evaluation.params.areaRng[0]:
                counts = ~cell["dtIgnore"][0].astype(bool)
                hits += np.sum(counts & (cell["dtMatches"][0] > 0))
                seen[cell["image_id"] - 1] += counts.sum()
        f1[threshold], errors[threshold] = 2 * hits / (seen.sum() + len(data.objects.flat)), seen - data.objects.counts
    matches = match(data, detections, "f1")
    summary, best = matches.summary(), {name: np.float32(value) for name, value in matches.thresholds().items()}
    assert summary["f1"] == pytest.approx(max(f1.values())) == f1[best["f1"]]
    assert summary["count_mae"] == min(np.abs(error).mean() for error in errors.values())
    assert summary["count_rmse"] == pytest.approx(min(np.sqrt(np.mean(error**2)) for error in errors.values()))
    assert matches.count_bias(best["count_mae"]) == errors[best["count_mae"]].mean()
    assert matches.summary(["f1"], {"f1": 0.5})["f1"] == pytest.approx(f1[np.float32(0.5)])


@pytest.mark.parametrize("seed", range(5))
def test_keypoint_ap_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    truths, found = [], []
    for count in rng.choice([0, 2, 9], 10):
        boxes = random_boxes(rng, count, 200, (40, 130))
        points = rng.uniform(boxes[:, None, :2], boxes[:, None, 2:], (count, 17, 2))
        visibility = rng.integers(3, size=(count, 17, 1)) * (rng.random((count, 1, 1)) < 0.8)
        truths.append(labels_of(boxes, ignore=rng.random(count) < 0.15, keypoints=np.dstack([points, visibility])))
        chosen = rng.integers(max(count, 1), size=3 * count)
        guesses = rng.normal(points[chosen], rng.uniform(1, 12, (len(chosen), 1, 1)))
        guesses = np.dstack([guesses, np.ones((len(chosen), 17))])
        found.append(Detections(boxes[chosen], rng.random(len(chosen)), extras={"keypoints": guesses}))
    data, detections = dataset_of(truths), DetectionSet.stack(found)
    content, results = as_coco(data, detections)
    for rows, boxes in ((content["annotations"], data.truth), (results, detections)):
        for row, points in zip(rows, boxes.flat.extras["keypoints"], strict=True):
            row.update(keypoints=points.ravel().tolist(), num_keypoints=int(np.sum(points[:, 2] > 0)))
    precision = run_pycocotools(content, results, "keypoints", [999]).eval["precision"][..., 0, 0]
    expected = {
        "keypoint_ap": precision.mean(),
        "keypoint_ap50": precision[0].mean(),
        "keypoint_ap75": precision[5].mean(),
    }
    assert match(data, detections).summary(expected) == pytest.approx(expected, abs=1e-9)


def test_a_metric_says_what_it_lacks():
    data = dataset_of([labels_of([A], keypoints=np.ones((1, 14, 3)))])
    boxes_only = DetectionSet.stack([Detections([A])])
    assert METRICS["keypoint_ap"].supported_by(data) and "keypoint_ap" not in match(data, boxes_only).summary()
    assert match(data, data.truth).summary()["keypoint_ap"] == 1
    assert (METRICS["ap_large"].lacks(data), METRICS["fddb_discrete"].lacks(data)) == (
        "large objects",
        "FDDB's ellipses",
    )
    with pytest.raises(InputError, match="needs detections with 14 keypoints"):
        match(data, boxes_only, "keypoint_ap")


def test_wider_ignores_faces_outside_a_subset():
    truth = labels_of([A, B, C], wider_subset=[[1, 1, 1], [0, 1, 1], [0, 0, 1]])
    names = ["wider_easy", "wider_medium", "wider_hard"]
    assert list(one_image(truth, [A]).summary(names).values()) == pytest.approx([1, 1 / 2, 1 / 3])
    assert list(one_image(truth, [C, C, A]).summary(names).values()) == pytest.approx([1, 1 / 2, 5 / 9])


def test_wider_has_1000_thresholds_and_inclusive_pixels():
    truth = labels_of([[0, 0, 4, 4]], wider_subset=[[1, 1, 1]])
    boxes = [[0, 0, 4, 1.6], NOWHERE, NOWHERE]  # IoU 0.4, or 0.52 with the +1
    assert one_image(truth, boxes, [50, 49, 0]).summary()["wider_hard"] == 1
    assert one_image(truth, boxes, [50, 49.99, 0]).summary()["wider_hard"] == 0.5


def test_fddb_scores_exact_ellipses_1_and_their_boxes_a_quarter_of_pi():
    ellipses = np.array([[30, 20, np.pi / 2, 50, 50], [30, 20, 0, 200, 200]])
    boxes = [[30, 20, 69, 79], [170, 180, 229, 219]]  # with their last pixels, they enclose the ellipses
    truth, names = labels_of(boxes, ellipse=ellipses), ["fddb_discrete", "fddb_continuous"]
    assert list(one_image(truth, boxes, ellipse=ellipses).summary(names).values()) == pytest.approx([1, 1], abs=1e-4)
    assert list(one_image(truth, boxes).summary(names).values()) == pytest.approx([1, np.pi / 4], abs=1e-3)
    late = one_image(truth, [boxes[0], *[NOWHERE] * 1001, boxes[1]])
    assert late.summary()["fddb_discrete"] == 0.5
    assert [curve[-1] for curve in fddb_roc(late)] == [1001, 1]


def test_every_metric_is_defined_without_detections_and_can_be_resampled():
    extras = {"keypoints": np.ones((1, 17, 3)), "ellipse": [[10, 10, 0, 10, 10]], "wider_subset": [[1, 1, 1]]}
    data = dataset_of([labels_of([A], **extras)] * 2)
    supported = [name for name, metric in METRICS.items() if metric.supported_by(data)]
    nothing = match(data, DetectionSet.stack([Detections.empty()] * 2)).summary()
    assert nothing == {name: 0 if METRICS[name].higher_is_better else 1 for name in supported}
    first_only = match(data, replace(data.truth, flat=data.truth[0], offsets=np.array([0, 1, 1])))
    for name in supported:
        perfect, failed = first_only.resampled(name, [[2, 0], [0, 2]])
        assert (perfect, failed) == pytest.approx((1 - nothing[name], nothing[name]), abs=1e-4), name


def test_the_precision_recall_curve_averages_to_ap():
    matches = match(*awkward_scene(1))
    assert precision_recall_curve(matches, 0.75)[1].mean() == pytest.approx(matches.summary()["ap75"])


def test_each_kind_of_error_is_told_apart():
    truth = labels_of([A, [20, 0, 40, 20], B, C, [0, 200, 99, 299]], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1])
    boxes = [A, A, [11, 0, 31, 20], [110, 0, 130, 20], C, NOWHERE, [5, 205, 25, 225], B]
    found = DetectionSet.stack([Detections.empty(), Detections(boxes, [0.9] * 7 + [0.1])])
    counts = error_counts(dataset_of([labels_of([]), truth], 2), found, threshold=0.5)
    kinds = ["found", "duplicate", "between", "badly_placed", "wrong_class", "background"]
    assert {name: count.tolist() for name, count in counts.items()} == {"missed": [0, 3]} | {
        kind: [0, 1] for kind in kinds
    }
