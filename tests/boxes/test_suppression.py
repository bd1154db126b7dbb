import numpy as np
import pytest
from box_samples import jittered, piles

from ablate.boxes.detections import Detections, DetectionSet
from ablate.boxes.em_merger import reduce_mixture
from ablate.boxes.ranking import best_first
from ablate.errors import SettingError
from ablate.inference.suppress import suppress, suppress_all
from ablate.recipe import Suppress

METHODS = ["nms", "soft_nms", "gaussian_nms", "diou_nms", "wbf", "nmw", "em_merger", "none"]


def numbered(seed, candidates=300):
    found = piles(np.random.default_rng(seed), 30, candidates, classes=1 + seed % 3)
    found.extras["row"] = np.arange(len(found))
    return found


def textbook(found, overlaps, decay, floor):
    """Takes the best box, decays all the others of its class, and repeats."""
    scores, rows, kept = found.scores.astype(float), [], []
    while scores.max() >= floor:
        best = scores.argmax()
        rows.append(best)
        kept.append(scores[best])
        scores = scores * np.where(found.labels == found.labels[best], decay(overlaps[best]), 1)
        scores[best] = 0
    return rows, kept


@pytest.mark.parametrize("seed", range(10))
def test_greedy_equals_torchvision_and_is_idempotent(seed):
    import torch
    from torchvision.ops import batched_nms

    found, settings = numbered(seed, 900), Suppress(iou=0.1 + seed / 12)
    kept = suppress(found, settings)
    expected = batched_nms(*map(torch.from_numpy, (found.boxes, found.scores, found.labels)), settings.iou)
    assert kept.extras["row"].tolist() == expected.tolist()
    np.testing.assert_array_equal(suppress(kept, settings).boxes, kept.boxes)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("method", "measure", "decay"),
    [
        ("soft_nms", "box_iou", lambda iou: np.where(iou > 0.4, 1 - iou, 1)),
        ("gaussian_nms", "box_iou", lambda iou: np.exp(-(iou**2) / 0.3)),
        ("diou_nms", "distance_box_iou", lambda diou: diou <= 0.4),
    ],
)
def test_lazy_decay_equals_the_textbook_on_torchvisions_overlaps(seed, method, measure, decay):
    import torch
    from torchvision import ops

    found = numbered(seed)
    boxes = torch.from_numpy(found.boxes).double()
    rows, scores = textbook(found, getattr(ops, measure)(boxes, boxes).numpy(), decay, 0.02)
    kept = suppress(found, Suppress(method=method, iou=0.4, sigma=0.3))
    assert kept.extras["row"].tolist() == rows
    assert kept.scores == pytest.approx(scores, abs=1e-6)


@pytest.mark.parametrize(("method", "score"), [("soft_nms", 0.32), ("gaussian_nms", 0.3894)])
def test_soft_nms_decays_a_neighbour_at_iou_06(method, score):
    pair = Detections([[0, 0, 10, 10], [0, 0, 10, 6]], [0.9, 0.8])
    assert suppress(pair, Suppress(method=method)).scores == pytest.approx([0.9, score], abs=1e-4)


def test_diou_spares_a_neighbour_with_its_own_centre_but_not_a_concentric_box():
    shifted, concentric = (Detections([[0, 0, 100, 100], box]) for box in ([32, 0, 132, 100], [14, 14, 86, 86]))
    kept = [
        len(suppress(pair, Suppress(method=name))) for pair in (shifted, concentric) for name in ("nms", "diou_nms")
    ]
    assert kept == [1, 2, 1, 1]


@pytest.mark.parametrize("method", ["wbf", "nmw"])
def test_weak_candidates_do_not_lower_a_clusters_score(method):
    kept = suppress(Detections([[0, 0, 10, 10], [0, 0, 10, 12]], [0.9, 0.1]), Suppress(method=method))
    assert kept.scores == pytest.approx([0.9])
    assert 10 < kept.boxes[0, 3] <= 10.2


@pytest.mark.parametrize("seed", range(5))
def test_em_merger_gives_one_box_for_each_pile_even_where_a_stray_box_joins_them(seed):
    rng = np.random.default_rng(seed)
    objects = np.array([[0, 0, 40, 80], [40, 0, 80, 80], [300, 0, 340, 80]], float)
    boxes = np.vstack([jittered(rng, np.repeat(objects, [20, 20, 1], axis=0), 0.04), [[20, 0, 60, 80]]])
    kept = suppress(Detections(boxes, np.r_[rng.uniform(0.5, 1, 41), 0.3]), Suppress(method="em_merger"))
    assert kept.boxes[np.argsort(kept.boxes[:, 0])] == pytest.approx(objects, abs=10)


def test_em_never_raises_the_weighted_divergence():
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.1, 1, 200)
    rounds = reduce_mixture(rng.uniform(0, 100, (200, 2)), rng.uniform(20, 90, (200, 2)), weights, np.arange(200) % 7)
    totals = [weights @ divergence for *_, divergence in rounds]
    assert len(totals) > 3
    assert np.all(np.diff(totals) <= 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_the_contract(method):
    images = [numbered(1), Detections.empty(), numbered(2, 1), numbered(3)]
    settings = Suppress(method=method, min_score=0.3)
    for image, kept in zip(images, suppress_all(DetectionSet.stack(images), settings), strict=True):
        np.testing.assert_array_equal(kept.boxes, suppress(image, settings).boxes)
        np.testing.assert_array_equal(kept.boxes[:5], suppress(image, settings.but(max_boxes=5)).boxes)
        np.testing.assert_array_equal(kept.labels, image.labels[kept.extras["row"]])
        assert np.all(np.diff(kept.scores) <= 0) and np.all(kept.scores >= np.float32(0.3))
        assert kept.scores.max(initial=0.3) == image.scores.max(initial=0.3)
    assert len(suppress(Detections([[0, 0, 9, 9]] * 2, labels=[0, 1]), settings)) == 2
    assert len(suppress_all(DetectionSet.stack([]), settings)) == 0


def test_ties_keep_their_order_and_negative_scores_sort():
    scores = np.random.default_rng(0).choice([-2.5, -0.1, -0.0, 0.0, 0.3, 7], 500)
    np.testing.assert_array_equal(best_first(scores), np.argsort(-scores, kind="stable"))


def test_a_users_method_is_called_on_a_copy_and_capped(tmp_path, monkeypatch):
    (tmp_path / "my_suppression.py").write_text(
        "def invert(found, settings):\n    found.scores[:] = 1 - found.scores\n    return found\n"
        "class Rows:\n    def __call__(self, found, settings):\n        return [0]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    found = Detections([[0, 0, 9, 9]] * 3, [0.75, 0.25, 0.5])
    assert suppress(found, Suppress(method="my_suppression:invert", max_boxes=2)).scores.tolist() == [0.75, 0.5]
    assert found.scores.tolist() == [0.75, 0.25, 0.5]
    with pytest.raises(SettingError, match="must return Detections"):
        suppress(found, Suppress(method="my_suppression:Rows"))
