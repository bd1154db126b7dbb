import numpy as np
import pytest
from box_samples import piles
from ensemble_boxes import non_maximum_weighted, weighted_boxes_fusion

from ablate.boxes.detections import Detections, DetectionSet
from ablate.boxes.fusion import fuse, fuse_all
from ablate.errors import InputError
from ablate.inference.suppress import suppress
from ablate.recipe import Suppress

BOX = [[10, 10, 50, 90]]


def members(seed, models):
    rng = np.random.default_rng(seed)
    pool = piles(rng, objects=15, candidates=120, classes=1 + seed % 3, frame=1, sides=(0.05, 0.3))
    owner = rng.integers(models, size=len(pool))
    return [pool[owner == model] for model in range(models)]


def columns(parts):
    return [part.boxes for part in parts], [part.scores for part in parts], [part.labels for part in parts]


def assert_same(ours, boxes, scores, labels):
    order, theirs = np.lexsort(ours.boxes.round(4).T), np.lexsort(boxes.round(4).T)
    np.testing.assert_allclose(ours.boxes[order], boxes[theirs], atol=1e-6, rtol=0)
    np.testing.assert_allclose(ours.scores[order], np.minimum(scores[theirs], 1), atol=1e-6, rtol=0)
    np.testing.assert_array_equal(ours.labels[order], labels[theirs])
    assert np.all(np.diff(ours.scores) <= 0)


@pytest.mark.parametrize("seed", range(30))
def test_wbf_equals_ensemble_boxes(seed):
    parts = members(seed, models=1 + seed % 5)
    weights = None if seed % 2 else np.random.default_rng(seed).uniform(0.5, 4, len(parts)).tolist()
    iou = [0.4, 0.55, 0.7][seed % 3]
    assert_same(fuse(parts, weights, iou), *weighted_boxes_fusion(*columns(parts), weights, iou))


@pytest.mark.parametrize("seed", range(8))
def test_nmw_and_one_detectors_wbf_equal_ensemble_boxes(seed):
    parts = members(seed, models=1)
    assert_same(suppress(parts[0], Suppress(method="nmw")), *non_maximum_weighted(*columns(parts), iou_thr=0.5))
    expected = weighted_boxes_fusion(*columns(parts), iou_thr=0.5, conf_type="max")
    assert_same(suppress(parts[0], Suppress(method="wbf")), *expected)


@pytest.mark.parametrize(("first", "second", "score"), [([0.9], [0.6], 0.8), ([0.9], [], 0.6), ([0.9, 0.9], [], 1)])
def test_a_fused_score_counts_absent_models_and_never_passes_1(first, second, score):
    parts = [Detections(BOX * len(scores), scores) for scores in (first, second)]
    for weights in ([2, 1], [0.2, 0.1]):
        assert fuse(parts, weights).scores == pytest.approx([score])


def test_boxes_past_the_edge_are_not_clipped_and_extras_follow_the_strongest():
    parts = [
        Detections([[-20, -8, 40, 900 + shift]], [score], extras={"id": [shift]})
        for shift, score in [(0, 0.2), (40, 0.6)]
    ]
    fused = fuse(parts)
    assert fused.boxes.tolist() == [[-20, -8, 40, 930]]
    assert fused.extras["id"].tolist() == [40]


def test_a_weight_of_0_leaves_a_model_out_and_scores_of_0_stay_finite():
    first, second = members(0, 2)
    np.testing.assert_array_equal(fuse([first, second], [1, 0]).scores, fuse([first]).scores)
    assert fuse([Detections(BOX, [0]), Detections(BOX, [0])]).boxes.tolist() == BOX


def test_a_set_is_fused_image_by_image():
    images = [members(0, 3), [Detections.empty()] * 3, members(1, 3)]
    fused = fuse_all([DetectionSet.stack(model) for model in zip(*images, strict=True)], [3, 1, 2], 0.6)
    for image, parts in zip(fused, images, strict=True):
        np.testing.assert_array_equal(image.boxes, fuse(parts, [3, 1, 2], 0.6).boxes)


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ([], {}, "nothing to fuse"),
        ([BOX], {}, "one Detections"),
        ([Detections(BOX)], {"weights": [2, 1]}, "1 outputs to fuse, but 2 weights"),
        ([Detections(BOX)], {"weights": [-1]}, "not negative"),
        ([Detections(BOX)], {"weights": [np.nan]}, "finite"),
        ([Detections(BOX)], {"iou": 55}, "between 0 and 1"),
        ([Detections(BOX), Detections(BOX, [87])], {}, "Output 2 has the score 87"),
        ([Detections(BOX, [np.nan])], {}, "Output 1 has the score nan"),
        ([Detections([[0, 0, np.inf, 1]])], {}, "not finite"),
    ],
)
def test_bad_input_is_named(parts, options, message):
    with pytest.raises(InputError, match=message):
        fuse(parts, **options)
