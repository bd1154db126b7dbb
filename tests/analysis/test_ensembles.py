"""Selection, calibration and variants, on detections whose errors are known."""

from dataclasses import replace

import numpy as np
import pytest
from simulated import run_in_process, write_data, write_study

from ablate.analysis.calibration import fit_curve
from ablate.analysis.held_out import HeldOut
from ablate.analysis.selection import Selector
from ablate.analysis.trying import Blend, Candidate
from ablate.boxes.calibration import calibrate
from ablate.boxes.detections import Detections, DetectionSet
from ablate.data.load import load_dataset
from ablate.metrics.matches import match
from ablate.study.shipping_settings import Ensemble


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("ensembles") / "data", train=2, val=40, test=12)


@pytest.fixture(scope="module")
def val(data):
    return load_dataset(data).split("val")


def selector_of(val, sets, latencies=None, limit=None, **settings):
    candidates = [
        Candidate(
            str(index),
            str(index),
            lambda split, found=found: found,
            matches=lambda found=found: match(val, found, "ap"),
            latency_ms=latencies and latencies[index],
        )
        for index, found in enumerate(sets)
    ]
    return Selector(candidates, {"val": val}, "ap", Ensemble(**settings), limit)


def jittered(val, pixels, seed):
    random = np.random.default_rng(seed)
    flat = val.truth.flat
    noisy = Detections(flat.boxes + random.normal(0, pixels, flat.boxes.shape), random.uniform(0.5, 1, len(flat)))
    return DetectionSet(noisy, val.truth.offsets)


def honest(val, seed):
    """A box lies on its object with the chance that its score gives, and far from all objects otherwise."""
    random = np.random.default_rng(seed)
    flat = val.truth.flat
    scores = random.uniform(0, 1, len(flat))
    astray = (random.random(len(flat)) > scores) * random.uniform(500, 5000, len(flat))
    boxes = flat.boxes + random.normal(0, 0.7, flat.boxes.shape) + astray[:, None]
    return DetectionSet(Detections(boxes, scores), val.truth.offsets)


def rescored(found, function):
    return replace(found, flat=found.flat.but(scores=function(found.flat.scores)))


def ap(selector, blend):
    return selector.matches(blend).summary()["ap"]


def test_selection_fuses_good_models_and_leaves_out_noise(val):
    sets = [jittered(val, 1.2, seed) for seed in range(3)] + [jittered(val, 9, 9)]
    selector = selector_of(val, sets)
    blend = selector.best_blend(0)
    assert blend.members == (0, 1, 2)
    assert ap(selector, blend) > ap(selector, selector.best_single(0)) + 0.02
    assert len(selector_of(val, sets, max_members=2).best_blend(0).members) == 2


def test_two_fast_models_beat_the_slow_one_that_would_fill_the_budget(val):
    sets = [jittered(val, pixels, seed) for seed, pixels in enumerate([1.0, 1.1, 1.1, 1.1])]
    selector = selector_of(val, sets, latencies=[20, 10, 10, 10], limit=25)
    assert selector.best_trial(0).members == (0,)
    members = selector.best_blend(0).members
    assert len(members) == 2 and 0 not in members


def test_members_chosen_on_a_sample_are_those_chosen_on_all(val, monkeypatch):
    val = val.take(np.tile(np.arange(len(val)), 6))
    monkeypatch.setattr("ablate.analysis.trying.SAMPLED_OBJECTS", len(val.truth.flat) // 2)
    selector = selector_of(val, [jittered(val, 9, 9), *(jittered(val, 1.2, seed) for seed in range(3))])
    assert len(selector.quick.data) == len(val) // 2
    assert selector.best_blend(0).members == (1, 2, 3)


def test_cross_fitting_removes_the_winners_curse(val):
    flattery = []
    for study in range(8):
        selector = selector_of(val, [jittered(val, 1.5, [study, seed]) for seed in range(20)])
        scores = [ap(selector, Blend((index,))) for index in range(20)]
        fitted = selector.cross_fitted(selector.best_trial).figures["ap"]
        flattery.append(np.array([fitted, max(scores)]) - np.mean(scores))
    cross_fitted, as_chosen = np.mean(flattery, axis=0)
    assert abs(cross_fitted) < as_chosen / 2


def test_folds_that_chose_different_scales_of_score_lose_nothing_by_it(val):
    found, first_half = honest(val, 0), np.arange(len(val)) < len(val) // 2
    parts = [(first_half, found, {}), (~first_half, rescored(found, lambda scores: scores / 8), {})]
    assert HeldOut.of(val, parts, "ap").figures["ap"] == match(val, found).summary()["ap"]


def test_a_curve_recovers_the_chance_of_being_right_and_keeps_the_order(val):
    many = val.take(np.tile(np.arange(len(val)), 20))
    true = honest(many, 0)
    logits = rescored(true, lambda scores: np.log(scores / (1 - scores)))
    calibrated = calibrate(logits.flat, fit_curve(match(many, logits, "ap"), np.ones(len(many)))).scores
    assert np.abs(calibrated - true.flat.scores).mean() < 0.03
    assert np.all(np.diff(calibrated[np.argsort(logits.flat.scores)]) >= 0)
    assert len(np.unique(calibrated)) > 0.99 * len(calibrated)


@pytest.mark.parametrize("distort", [lambda scores: scores / 50, lambda scores: 40 * scores - 7])
def test_a_member_on_another_scale_fuses_as_well_as_on_the_same(val, distort):
    same = selector_of(val, [honest(val, 0), honest(val, 1)])
    other = selector_of(val, [honest(val, 0), rescored(honest(val, 1), distort)])
    blend = other.best_blend(0)
    assert blend.calibrated and ap(other, blend) == pytest.approx(ap(same, same.best_blend(0)), abs=0.01)
    assert ap(other, blend) > ap(other, other.best_trial(0)) + 0.1


def test_fusion_is_compared_with_a_model_whose_suppression_is_as_well_tuned(tmp_path, data):
    study = write_study(tmp_path, data, seeds=3, base={"train.epochs": 1, "suppress.iou": 0.95})
    summary = run_in_process(study, tmp_path / "results")[2]
    best, single, fused = summary["best"], summary["fusion"]["single"], summary["fusion"]["fused"]
    assert single["members"][0]["changes"]["suppress.iou"] < 0.95
    assert fused["held_out"]["ap"] > single["held_out"]["ap"] > best["held_out"]["ap"] + 0.05
    assert summary["fusion"]["gain"]["delta"] == pytest.approx(fused["held_out"]["ap"] - single["held_out"]["ap"], 1e-3)
    assert summary["shipped"] == "ensemble" and summary["ensemble"]["members"] == fused["members"]
    assert len(summary["trials"]) == 3


def test_where_fusion_does_not_win_one_model_ships(tmp_path, data):
    """The one training's copies find the very same boxes."""
    study = write_study(tmp_path, data, seeds=1, base={"train.epochs": 1}, factors={"model.unused": [0, 1]})
    summary = run_in_process(study, tmp_path / "results")[2]
    assert not summary["fusion"]["wins"]
    assert len(summary[summary["shipped"]].get("members", ["the best trial"])) == 1
