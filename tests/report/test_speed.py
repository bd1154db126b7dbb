"""Latency against the number of objects, and the names on the charts of speed."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from simulated import Simulated, objects

from ablate.engine import timing
from ablate.report.charts import Axis, Plot, Series
from ablate.report.page import write_report

FAMILIES = {"steady": 30, "a_close_neighbour": 30.1, "another_neighbour": 30.2, "per_object": 0}  # milliseconds
PER_OBJECT_MS = 5


@pytest.fixture(scope="module")
def families(report):
    """On a clock that only the detectors move."""
    clock, load = SimpleNamespace(seconds=0.0), Simulated.load

    def slow_load(trainer, recipe, *given):
        detect = load(trainer, recipe, *given)

        def slow(canvases, settings):
            number = np.ravel_multi_index(tuple(canvases[0, 0, 0].astype(int) - 200), (32, 32, 32))
            clock.seconds += (recipe.model.unused / 10 or PER_OBJECT_MS * len(objects(int(number)))) / 1000
            return detect(canvases, settings)

        return slow

    levels = {name: {"model.unused": round(10 * ms)} for name, ms in FAMILIES.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Simulated, "load", slow_load)
        patch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
        keys = {"seeds": 1, "base": {"train.epochs": 1, "model.quality": 0.77}}
        return report("families", factors={"family": levels | {"lost": {"train.fails": [0]}}}, **keys)


def test_the_summary_holds_the_time_for_each_size_of_crowd(families):
    plan, _, summary = families
    steady, *_, growing, lost = (trial["latency_by_objects"] for trial in summary["trials"])
    counts, crowds = np.sort(plan.splits.val.objects.counts), [each["objects"] for each in growing]
    assert len(crowds) > 2 and crowds == sorted(set(crowds))
    assert [crowds[0], crowds[-1]] == pytest.approx([counts[:3].mean(), counts[-3:].mean()])
    assert [each["ms"] for each in steady] == pytest.approx([30] * len(crowds))
    assert [each["ms"] / PER_OBJECT_MS for each in growing] == pytest.approx(crowds, abs=1)  # a median and a mean
    assert lost == []


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([4], []), ([4] * 9, []), ([9, 2], [2, 9]), ([1] * 40 + [500] * 3, [1, 500]), (range(99), [1, 25, 49, 73, 97])],
)
def test_the_crowds_span_what_the_data_holds(counts, expected):
    counts = np.array([*counts, 0])  # the last image is not labelled, so its crowd is unknown
    labelled = (np.arange(len(counts)) < len(counts) - 1)[:, None]
    crowds = timing.crowds_of(SimpleNamespace(objects=SimpleNamespace(counts=counts), labelled=labelled))
    assert counts[crowds].mean(axis=1).tolist() == expected


def test_both_charts_name_every_family_legibly_and_say_which_are_missing(families, visit, tmp_path):
    plan, outcomes, summary = families
    left_out = [{"factor": "family", "level": "pose", "reason": "No keypoints."}]
    write_report(plan, outcomes, summary | {"left_out": left_out}, tmp_path)
    page = visit(tmp_path)
    for chart in ("#speed", "#crowds"):
        marks = page.locator(f"{chart} .mark")
        assert sorted(marks.all_text_contents()) == [f"#{number} {name}" for number, name in enumerate(FAMILIES, 1)]
        boxes = marks.evaluate_all("all => all.map(e => e.getBBox()).map(b => [b.x, b.y + 2, b.width, b.height - 4])")
        assert all(x >= 0 and x + width <= 1000 for x, _, width, _ in boxes)
        for a, b in combinations(boxes, 2):
            assert any(a[side] + a[side + 2] <= b[side] or b[side] + b[side + 2] <= a[side] for side in (0, 1))
    missing = [" ".join(line.split()) for line in page.locator("#speed .alerts li").all_inner_texts()]
    assert missing == ["1 failed #5 lost is not on the chart.", "left out pose No keypoints."]


@pytest.mark.parametrize("in_margin", [False, True])
@pytest.mark.parametrize("corner", [(0, 0), (1, 1), (0.5, 0.5)])
def test_ten_names_find_room_where_their_points_coincide(corner, in_margin):
    dots = [Series([corner], "", "", f"#{number} retinanet") for number in range(10)]
    axis = Axis.linear([0, 1])
    marks = Plot("", axis, axis, dots, width=1000, height=380, in_margin=in_margin).marks()
    assert len(marks) == 10 and all(0 < mark.centre[1] <= 380 - Plot.bottom for mark in marks)
    for (x, y), (other_x, other_y) in combinations((mark.centre for mark in marks), 2):
        assert abs(x - other_x) >= dots[0].mark_width or abs(y - other_y) >= 13.9
