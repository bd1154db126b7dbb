"""The report as a reader meets it: in a browser."""

import re
import shutil
from dataclasses import replace

import pytest
from simulated import write_data

from ablate.report.page import write_report

MARKUP = '</title></style><img src=x onerror="document.title=1"><i id=injected>{{7*7}}&amp;'


def text(page, selector):
    return " ".join(" ".join(page.locator(selector).all_inner_texts()).split())


def sections(page):
    return page.locator("section").evaluate_all("all => all.map(each => each.id)")


def rewritten(study, folder, **changes):
    plan, outcomes, summary = study
    write_report(plan, outcomes, summary | changes, folder)
    return folder


def test_it_leads_with_what_to_ship_keep_and_drop(ladder, visit, tmp_path):
    plan, _, summary = ladder
    page = visit(plan.folder)
    page.screenshot(path=tmp_path / "report.png", full_page=True)
    assert sections(page) == [
        "answer",
        "ladder",
        "effects",
        "recipes",
        "lost",
        "speed",
        "crowds",
        "learning",
        "curves",
        "parts",
        "errors",
        "gallery",
    ]
    assert text(page, ".headline strong") == f"{summary['best']['held_out']['ap']:.3f}"
    assert "backbone large" in text(page, "#ship") and "12 test images" in text(page, "#ship")
    cards = [text(page, f"#{verdict} b") for verdict in ("better", "worse", "unclear")]
    assert cards == ["backbone: large", "anchors: odd", "optimizer: adam"]
    assert summary["effects"][3]["advice"] in text(page, "#unclear")
    assert page.locator("#unclear").bounding_box()["y"] < 600  # on the first screen


def test_dead_factors_and_lost_trials_are_in_the_answer(ladder, visit):
    page = visit(ladder[0].folder)
    assert page.locator("#answer .badge").all_inner_texts() == ["dead", "diverged", "collapsed"]
    assert "diverged #5 seed 1" in text(page, "#lost") and "loss became nan in epoch 3" in text(page, "#lost")
    assert "1 diverged, 1 collapsed" in text(page, "#recipes")
    assert page.locator("#learning figure").first.locator("polyline.lost").count() == 2


def test_error_bars_and_waterfall_steps_lie_where_the_axis_says(ladder, visit):
    plan, outcomes, summary = ladder
    page = visit(plan.folder)

    def read_off(section, shape):
        """The values at both ends of the shape, by the pixels of the axis's first and last labels."""
        ticks = page.locator(f"{section} .ruler text")
        low, high = (float(tick.text_content().replace("\N{MINUS SIGN}", "-")) for tick in (ticks.first, ticks.last))
        left, right = (box["x"] + box["width"] / 2 for box in (ticks.first.bounding_box(), ticks.last.bounding_box()))
        ends = page.locator(f"{section} {shape}").evaluate(
            "line => [line.x1, line.x2].map(x => x.baseVal.value + line.getScreenCTM().e)"
        )
        return [low + (high - low) * (x - left) / (right - left) for x in ends]

    def mean(arm):
        return sum(outcome.metrics["ap"] for outcome in outcomes if outcome.trial.arm == arm) / 3

    worse = summary["effects"][2]
    assert read_off("#effects", ".whisker.worse") == pytest.approx([worse["low"], worse["high"]], abs=0.005)
    assert read_off("#ladder", ".bar.worse") == pytest.approx([mean((1, 1, 0, 0)), mean((1, 1, 1, 0))], abs=0.005)


def test_it_fits_a_phone(ladder, visit):
    page = visit(ladder[0].folder)
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(size)
    assert width == 390


def test_the_users_text_stays_text(report, visit, tmp_path):
    data = write_data(tmp_path / "data", name=MARKUP)
    factors = {MARKUP: {"plain": {"model.neck": 0.0}, MARKUP: {"model.neck": 0.4}}}
    plan, outcomes, summary = report("markup", [{"path": str(data)}], factors=factors)
    outcomes[-1] = replace(outcomes[-1], status="failed", cause=MARKUP)
    baseline = {"name": MARKUP, "metrics": {"ap": 0.1}, "held_out": None, "gain": None}
    changes = {"name": MARKUP, "notes": [MARKUP], "export_error": MARKUP, "baselines": [baseline]}
    page = visit(rewritten((plan, outcomes, summary), tmp_path, **changes))
    assert page.locator("img, script, #injected").count() == 0
    assert page.title().startswith(MARKUP)
    for part in ("h1", "#ship .settings", ".baseline", ".alerts", "#effects", "#recipes", "#lost", "footer"):
        assert MARKUP in text(page, part)


def test_one_recipe_and_no_test_split(report, visit, tmp_path):
    data = write_data(tmp_path / "data", test=0)
    plan, _, _ = report("plain", [{"path": str(data)}], seeds=1)
    page = visit(plan.folder)
    assert sections(page) == ["answer", "recipes", "crowds", "learning", "curves", "parts", "errors"]
    assert text(page, "#ship h2") == "Ship seed 0"
    assert "test image" not in text(page, "#ship")


def test_no_successful_trial(report, visit):
    plan, _, _ = report("failing", base={"train.fails": [0, 1]}, factors={"suppress.iou": [0.5, 0.3]})
    page = visit(plan.folder)
    assert text(page, "#ship h2") == "Nothing to ship"
    assert "failed 4 trials" in text(page, ".alerts") and "RuntimeError: out of memory" in text(page, "#lost")


@pytest.mark.parametrize(("trainings", "heading"), [(0, "Nothing to ship yet"), (1, "Ship recipe #1, seed 0")])
def test_trials_not_yet_run(report, visit, trainings, heading):
    plan, _, _ = report(f"unfinished {trainings}", trainings=trainings, design="ladder", factors={"model.neck": [0, 1]})
    page = visit(plan.folder)
    assert text(page, "#ship h2") == heading
    assert f"not run {4 - trainings} trials" in text(page, ".alerts")


def test_a_metric_where_lower_is_better(report, visit):
    factors = {"model.neck": [0.0, 0.45], "suppress.iou": [0.5, 0.95]}
    plan, _, summary = report("misses", metric="mmr", factors=factors, seeds=3)
    baselines = [
        {"name": name, "metrics": {}, "held_out": {"mmr": 0.5}, "gain": {"delta": d, "low": d - 0.1, "high": d + 0.1}}
        for name, d in (("old", -0.2), ("rival", 0.2), ("twin", 0.05))
    ]
    page = visit(rewritten((plan, _, summary), plan.folder, baselines=baselines))
    assert "lower is better" in text(page, ".facts")
    assert text(page, "#better b") == "model.neck: 0.45"
    assert text(page, "#recipes tbody tr:first-child .recipe").startswith("#3 neck=0.45 iou=0.5")
    assert page.locator(".baseline b").all_inner_texts() == [
        "better than old",
        "worse than rival",
        "not clearly different from twin",
    ]
    assert "model.neck 0.45 with suppress.iou 0.95" in text(page, "#effects")


def test_an_ensemble_that_still_holds_a_harmful_step(report, visit):
    factors = {"model.anchors": [0.0, -0.25], "model.backbone": [0.0, 0.6]}
    plan, _, summary = report("fused", design="ladder", factors=factors, ensemble={"max_members": 2})
    page = visit(plan.folder)
    assert text(page, "#ship h2") == "Ship an ensemble of 2 models"
    assert text(page, ".headline strong") == f"{summary['ensemble']['held_out']['ap']:.3f}"
    assert f"scores {summary['fusion']['single']['held_out']['ap']:.3f}" in text(page, "#ship")
    assert text(page, ".caveat b") == "model.anchors: -0.25"


def test_a_screening_names_its_aliases(report, visit):
    factors = {f"model.{part}": [0.0, 0.05] for part in ("backbone", "neck", "head", "anchors")}
    plan, _, _ = report("screening", design="screening", factors=factors, seeds=1, base={"train.epochs": 1})
    page = visit(plan.folder)
    page.locator("#aliases summary").click()
    assert "model.backbone \N{MULTIPLICATION SIGN} model.neck = model.head" in text(page, "#aliases")


def test_a_search_gives_the_confirmed_figure_and_the_limit(ladder, visit, tmp_path):
    search = {
        "trainings": 30,
        "stopped_early": 21,
        "epochs": 140,
        "max_latency_ms": 33.3,
        "winner": {"levels": {"train.lr": 0.012345678901234}, "searched": 0.71},
        "confirmed": {"seeds": 3, "lost": 0, "mean": 0.68, "low": 0.65, "high": 0.7, "on": "test"},
    }
    changes = {"design": "search", "search": search, "effects": [], "interactions": []}
    page = visit(rewritten(ladder, tmp_path, **changes))
    assert re.search(r"train.lr 0.01235 .* 0.710 .* 3 fresh seeds it scores 0.680", text(page, "#search"))
    assert page.locator("#speed polyline.limit").count() == 1
    assert page.locator("#speed circle.efficient").count() == len(ladder[2]["pareto"]) > 1

    page = visit(rewritten(ladder, tmp_path, **changes | {"best": None, "search": search | {"winner": None}}))
    assert "latency limit" in text(page, "#ship")


def test_images_that_have_gone_leave_their_boxes(report, visit, tmp_path):
    data = write_data(tmp_path / "data")
    study = report("moved", [{"path": str(data)}], factors={"model.neck": [0.0, 0.4]}, seeds=1)
    assert visit(study[0].folder).locator("#gallery image").count() == 4
    shutil.rmtree(data)
    page = visit(rewritten(study, tmp_path))
    assert (page.locator("#gallery image").count(), page.locator("#gallery .picture").count()) == (0, 8)
    assert "cannot be read" in text(page, "#gallery")
