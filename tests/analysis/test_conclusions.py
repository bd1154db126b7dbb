"""Whole studies with the simulated trainer, whose true effects are known."""

import json
import shutil

import pytest
from simulated import run_in_process, write_data, write_study

from ablate.analysis.intervals import Estimate, Noise, holm
from ablate.analysis.outcomes import Outcome
from ablate.analysis.summary import summarise


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("analysis") / "data", train=2, val=30, test=12)


def summary_of(folder, data, **keys):
    keys = {"ensemble": False, **keys, "base": {"train.epochs": 1, **keys.get("base", {})}}
    return run_in_process(write_study(folder, data, **keys), folder / "results")[2]


def verdicts(summary):
    return {effect["factor"]: effect["verdict"] for effect in summary["effects"]}


def test_holm_and_the_interval_give_textbook_values():
    assert holm([0.04, 0.01, 0.03, 0.02]) == pytest.approx([0.06, 0.04, 0.06, 0.06])
    assert Estimate(0, Noise(0, 99), Noise(1, 2)).high == pytest.approx(4.303, abs=1e-3)
    assert Estimate(2.776, Noise(1, 4)).p_value == pytest.approx(0.05, abs=1e-3)


def test_a_screening_recovers_planted_effects(tmp_path, data):
    planted = {"model.backbone": 0.2, "model.neck": -0.2, "model.head": 1e-4, "model.anchors": 2e-4}
    planted["input.tile_overlap"] = 0.3  # with no tiles
    summary = summary_of(tmp_path, data, design="screening", factors={key: [0, to] for key, to in planted.items()})
    assert list(verdicts(summary).values()) == ["better", "worse", "unclear", "unclear", "dead"]
    assert len(summary["trials"]) == 2 * 16 and summary["aliases"]


def test_a_lower_miss_rate_is_better(tmp_path, data):
    (effect,) = summary_of(tmp_path, data, factors={"model.quality": [0.1, 0.9]}, metric="mmr", seeds=3)["effects"]
    assert effect["verdict"] == "better" and effect["high"] < 0


def test_one_seed_judges_inference_factors_only(tmp_path, data):
    summary = summary_of(tmp_path, data, seeds=1, factors={"model.neck": [0, 0.4], "suppress.iou": [0.5, 0.99]})
    assert verdicts(summary) == {"model.neck": "unclear", "suppress.iou": "worse"}
    assert "Seed noise is unknown" in summary["effects"][0]["advice"]


def test_a_setting_that_another_disables_is_dead(tmp_path, data):
    summary = summary_of(tmp_path, data, factors={"suppress.sigma": [0.3, 0.6], "model.unused": [0, 1]})
    assert set(verdicts(summary).values()) == {"dead"}


def test_lost_trials_are_shown_and_never_win(tmp_path, data):
    fragile = {"model.quality": 0.95, "train.diverges": [0], "train.collapses": [1], "train.fails": [2]}
    summary = summary_of(tmp_path, data, seeds=5, factors={"kind": {"plain": {}, "fragile": fragile}})
    statuses = [trial["status"] for trial in summary["trials"] if trial["levels"]["kind"] == "fragile"]
    assert statuses == ["diverged", "collapsed", "failed", "ok", "ok"]
    assert summary["best"]["seed"] > 2
    (effect,) = summary["effects"]
    assert effect["low"] > 0 and effect["verdict"] == "unclear" and "lost trials" in effect["advice"]


def test_test_labels_change_no_choice(tmp_path):
    data = write_data(tmp_path / "data", train=2, val=20, test=10)
    before = summary_of(tmp_path, data, seeds=3, ensemble=True)
    labels = json.loads((data / "annotations/test.json").read_text())
    for annotation in labels["annotations"]:
        annotation["bbox"][1] += 7
    (data / "annotations/test.json").write_text(json.dumps(labels))
    after = summary_of(tmp_path, data, seeds=3, ensemble=True)
    choices = [
        (s["best"]["seed"], s["ensemble"]["members"], s["ensemble"]["weights"], s["shipped"]) for s in (before, after)
    ]
    assert choices[0] == choices[1] and len(before["ensemble"]["members"]) > 1
    assert after["best"]["held_out"]["ap"] < before["best"]["held_out"]["ap"]


def test_a_lost_seed_does_not_block_an_inference_verdict(tmp_path, data):
    summary = summary_of(tmp_path, data, seeds=4, base={"train.diverges": [1]}, factors={"suppress.iou": [0.99, 0.5]})
    assert verdicts(summary) == {"suppress.iou": "better"}


def test_a_level_that_loses_a_whole_arm_is_not_called_better(tmp_path, data):
    factors = {"neck": {"a": {}, "b": {"model.neck": 0.3}}, "head": {"a": {}, "b": {"model.head": -0.2}}}
    plan, outcomes, _ = run_in_process(write_study(tmp_path, data, factors=factors, seeds=3), tmp_path / "results")
    diverged = [Outcome(o.trial, "diverged") if o.trial.arm == (1, 1) else o for o in outcomes]
    unrun = [Outcome(o.trial, "stopped") if o.trial.seed == 2 else o for o in outcomes]
    assert [verdicts(summarise(plan, each))["neck"] for each in (diverged, unrun)] == ["unclear", "better"]


def test_one_trials_own_error_spares_the_others_of_its_training(tmp_path, data):
    (tmp_path / "faulty_nms.py").write_text("def Faulty(*arguments):\n    raise ValueError('mine')\n")
    summary = summary_of(tmp_path, data, seeds=1, factors={"suppress.method": ["faulty_nms:Faulty", "nms"]})
    assert [(trial["status"], trial["cause"]) for trial in summary["trials"]] == [
        ("failed", "ValueError: mine"),
        ("ok", ""),
    ]


def test_a_test_split_that_repeats_the_training_images_is_not_quoted(tmp_path):
    data = write_data(tmp_path / "data", train=4, val=10, test=0)
    labels = json.loads((data / "annotations/train.json").read_text())
    for image in labels["images"]:
        shutil.copy(data / "images" / image["file_name"], data / f"images/again_{image['id']}.png")
        image["file_name"] = f"again_{image['id']}.png"
    (data / "annotations/test.json").write_text(json.dumps(labels))
    summary = summary_of(tmp_path, data, seeds=1)
    assert summary["held_out_on"] == "val, cross-fitted"
    assert any("test split is not used" in note for note in summary["notes"])
