"""The figures behind the page, and the tables."""

import csv
import io
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt

from ablate.metrics.matches import match
from ablate.report.charts import Axis
from ablate.report.closeups import divisions, look_at
from ablate.report.gallery import compare
from ablate.report.recipes import Recipes
from ablate.report.tables import Table

AWKWARD = ["=1+1", "@SUM(A1)", "-x", "a;=1", "a|b\n<b>*c*</b> [d](e) `f`", r"\input{x} 5% & $y_1^2 ~ #", "[1, 2]"]


@pytest.fixture(scope="module")
def closeups(ladder):
    plan, outcomes, summary = ladder
    val, recipes = plan.splits.val, Recipes(outcomes, summary)
    divided = divisions(val, "ap")
    return val, divided, [look_at(row, val, divided) for row in recipes.featured[:2]]


def test_a_cameras_figure_is_that_of_its_images_scored_alone(closeups):
    val, divided, (winner, _) = closeups
    assert [parts.title for parts in divided] == ["Object size", "Crowding", "Camera"]
    for camera, figure in zip(divided[2].counts, winner.figures(2), strict=True):
        own = np.flatnonzero([image.name.split("/")[-2] == camera for image in val.images])
        alone = [match(val.take(own), seen.trial.detections("val").take(own)).summary(["ap"]) for seen in winner.seeds]
        assert figure == pytest.approx(np.mean([each["ap"] for each in alone]))


def test_crowding_puts_every_image_in_the_band_that_its_name_gives(closeups):
    val, (_, crowding, _), _ = closeups
    assert (crowding.members.sum(axis=0) == 1).all()
    for name, inside in zip(crowding.counts, crowding.members, strict=True):
        ends = [int(number) for number in re.findall(r"\d+", name)]
        assert (inside == ((val.objects.counts >= ends[0]) & (val.objects.counts <= ends[-1]))).all()


def test_the_boxes_drawn_are_the_errors_counted(closeups):
    val, _, pair = closeups
    comparisons = compare(val, pair)
    assert len(comparisons) == 4
    for comparison in comparisons:
        index, totals = val.images.index(comparison.image), []
        for side, closeup in zip(comparison.sides, pair, strict=True):
            counts = {kind: each[index] for kind, each in closeup.seeds[0].errors.items()}
            drawn = (len(side.found), len(side.missed), len(side.false))
            assert drawn == (counts.pop("found"), counts.pop("missed"), sum(counts.values()))
            totals.append(drawn[1] + drawn[2])
        assert totals[0] != totals[1]


def test_the_csv_tables_hold_the_summarys_figures_in_full(ladder):
    plan, outcomes, summary = ladder
    effects, recipes = (
        list(csv.DictReader(io.StringIO((plan.folder / "tables" / name).read_text())))
        for name in ("effects.csv", "recipes.csv")
    )
    assert [(row["factor"], float(row["delta"]), row["verdict"]) for row in effects] == [
        (effect["factor"], effect["delta"], effect["verdict"]) for effect in summary["effects"]
    ]
    baseline = [outcome.metrics["ap"] for outcome in outcomes if not any(outcome.trial.arm)]
    assert [float(recipes[0][name]) for name in ("ap", "ap_sd")] == pytest.approx(
        [np.mean(baseline), np.std(baseline, ddof=1)]
    )
    assert (recipes[-1]["seeds_ok"], recipes[-1]["lost"]) == ("1", "1 diverged, 1 collapsed")


def test_csv_defuses_formulas_and_leaves_numbers_alone():
    text = Table([("=name", ""), ("delta", ".3f")], [[cell, -0.5] for cell in [*AWKWARD[:4], -1]]).csv()
    assert text.splitlines() == [
        '"\'=name","delta"',
        *(f'"{cell}",-0.5' for cell in ("'=1+1", "'@SUM(A1)", "'-x", "a;=1")),
        "-1,-0.5",
    ]


def test_markdown_renders_as_the_text_given():
    given = [cell.replace("\n", " ") for cell in AWKWARD]
    tokens = MarkdownIt().enable("table").parse(Table([("level", "")], [[cell] for cell in given]).markdown())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", x)] for x in ["level", *given]
    ]


def test_latex_escapes_every_special_character():
    lines = Table([("a_b", ""), ("n", "+.1f")], [[AWKWARD[5], 1], [AWKWARD[6], None]]).latex().splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[2] == r"a\_b & n \\"
    assert lines[4] == r"\textbackslash{}input\{x\} 5\% \& \$y\_1\textasciicircum{}2 \textasciitilde{} \# & +1.0 \\"
    assert lines[5] == r"{[}1, 2{]} &  \\"


@pytest.mark.parametrize("seed", range(5))
def test_an_axis_covers_its_values_with_a_few_ticks(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        values = (rng.normal(rng.choice([0, 5]), 1, rng.integers(1, 4)) * 10.0 ** rng.integers(-4, 5)).tolist()
        positive = [abs(value) for value in values] + [9 * abs(values[0])]
        for axis, covered in ((Axis.linear(values), values), (Axis.log(positive), positive)):
            assert axis.low <= min(covered) <= max(covered) <= axis.high
            assert 2 <= len(axis.ticks) <= 11
            assert [axis.at(axis.ticks[0]), axis.at(axis.ticks[-1])] == pytest.approx([0, 1])
    assert Axis.linear([0.0]).high > 0
