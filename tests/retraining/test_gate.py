from dataclasses import replace

import numpy as np
import pytest
from simulated import candidates, objects

from ablate.analysis.gate import Rules, judge
from ablate.boxes.detections import Detections, DetectionSet
from ablate.data.dataset import Category, Dataset, Image
from ablate.metrics.matches import match


def cameras(*counts, group_size=1):
    names = np.repeat([f"c{at}" for at in range(len(counts))], counts).tolist()
    images = tuple(Image(str(n), "", 160, 128, camera=c, group=f"{c}/{n // group_size}") for n, c in enumerate(names))
    rows = [objects(number) for number in range(len(images))]
    truth = [Detections(b, extras={"ignore": np.zeros(len(b), bool), "area": np.ones(len(b))}) for b in rows]
    return Dataset("", (Category(1, "person"),), images, DetectionSet.stack(truth), np.ones((len(images), 1), bool))


def model(qualities, stream=0):
    """One quality for each image, and one box for each object that it finds."""
    found = [candidates(number, quality, stream)[::3] for number, quality in enumerate(qualities)]
    return DetectionSet.stack(found)


def test_a_model_is_not_better_than_itself():
    ruling = judge(cameras(20), same := model([0.7] * 20), same, Rules("ap"))
    assert (ruling.promote, ruling.overall.low, ruling.overall.high) == (False, 0, 0)


@pytest.mark.parametrize("metric", ["ap", "mmr", "count_mae"])
def test_better_means_the_metrics_own_direction(metric):
    data, poor, good = cameras(40), model([0.1] * 40), model([0.95] * 40, 1)
    ruling = judge(data, poor, good, Rules(metric))
    expected = match(data, good).summary([metric])[metric]
    assert ruling.promote and ruling.overall.challenger == pytest.approx(expected, abs=1e-6)
    assert judge(data, good, poor, Rules(metric)).cameras[0].verdict == "worse"


def test_a_loss_counts_only_past_the_margin_and_a_small_camera_is_unchecked():
    data = cameras(30, 60, 4)
    old, new = model([0.9] * 30 + [0.3] * 60 + [0.9] * 4), model([0.6] * 30 + [0.9] * 60 + [0.1] * 4)
    ruling = judge(data, old, new, Rules("ap"))
    assert [camera.verdict for camera in ruling.cameras] == ["worse", "better", "unchecked"]
    assert not ruling.promote and "Worse on camera c0" in ruling.reason
    lenient = judge(data, old, new, Rules("ap", margin=-ruling.cameras[0].delta + 0.001))
    assert lenient.promote and "too few images: c2" in lenient.reason


def test_new_images_of_a_camera_do_not_hide_a_loss_on_its_old_ones():
    old, new = model([0.9] * 15 + [0.2] * 60), model([0.5] * 15 + [0.9] * 60)
    assert judge(cameras(75), old, new, Rules("ap")).promote
    ruling = judge(cameras(75), old, new, Rules("ap"), earlier=np.arange(75) < 15)
    assert not ruling.promote and ruling.earlier.verdict == "worse"


def test_small_cameras_are_checked_together():
    data, earlier = cameras(*[4] * 20, 200), np.arange(280) < 80
    old, new = model([0.9] * 80 + [0.1] * 200), model([0.4] * 80 + [0.9] * 200)
    ruling = judge(data, old, new, Rules("ap"), earlier=earlier, trained_cameras=["none held out"])
    assert (ruling.overall.verdict, ruling.earlier.verdict, ruling.promote) == ("better", "worse", False)
    assert [camera.verdict for camera in ruling.cameras].count("unchecked") == 21


def test_a_fixed_camera_with_two_groups_is_still_checked():
    ruling = judge(cameras(30, group_size=15), model([0.9] * 30), model([0.5] * 30), Rules("ap"))
    assert (ruling.cameras[0].verdict, ruling.cameras[0].drawn) == ("worse", "images")


def test_intervals_widen_with_the_number_of_cameras_and_of_candidates():
    def width(row):
        return row.high - row.low

    data, old, new = cameras(*[10] * 8), model([0.7] * 80), model([0.7] * 80, 1)
    many = judge(data, old, new, Rules("ap"))
    alone = replace(data, images=tuple(replace(i, camera="c0" if i.camera == "c0" else "rest") for i in data.images))
    # Student's t with 9 degrees of freedom: 3.547 at 5% / 8, and 2.685 at 5% / 2.
    ratio = width(many.cameras[0]) / width(judge(alone, old, new, Rules("ap")).cameras[0])
    assert ratio == pytest.approx(3.547 / 2.685, abs=0.005)
    assert width(judge(data, old, new, Rules("ap", candidates=10)).overall) > 1.4 * width(many.overall)
