"""`skip_unsupported`."""

import pytest
from simulated import run_in_process, write_data, write_study

import ablate
from ablate.report.page import write_report

POSE, HOG = {"trainer": "group_pose"}, {"trainer": "hog"}
WEAK, STRONG = ({"trainer": "simulated:Simulated", "model.quality": quality} for quality in (0.4, 0.9))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("support") / "data", val=8, test=0)


def study_of(folder, data, levels, **keys):
    return write_study(folder, data, factors={"family": levels}, **{"skip_unsupported": True, "seeds": 1} | keys)


@pytest.mark.parametrize("kept", [{"weak": WEAK, "strong": STRONG}, {"weak": WEAK}])
def test_the_rest_run_and_the_first_of_them_is_the_baseline(kept, data, tmp_path):
    levels = {"pose": POSE, **kept, "still": {"trainer": "background"}}
    plan, outcomes, summary = run_in_process(study_of(tmp_path, data, levels, ensemble=False), tmp_path)
    assert [trial["levels"]["family"] for trial in summary["trials"]] == list(kept)
    assert [(effect["baseline"], effect["level"]) for effect in summary["effects"]] == [("weak", "strong")][
        : len(kept) - 1
    ]
    reasons = {each["level"]: each["reason"] for each in summary["left_out"]}
    assert list(reasons) == ["pose", "still"] and "keypoints" in reasons["pose"] and "video" in reasons["still"]
    assert f"family=pose is left out. {reasons['pose']}" in summary["notes"]
    assert "family=still is left out" in write_report(plan, outcomes, summary, tmp_path)[0].read_text()


@pytest.mark.parametrize(
    ("levels", "keys", "message"),
    [
        ({"hog": HOG, "pose": POSE}, {"skip_unsupported": False}, "keypoints.*family=pose"),
        ({"pose": POSE, "still": {"trainer": "background"}}, {}, "no level .* keypoints.* video"),
        ({"hog": HOG, "typo": HOG | {"model.cels": 20}}, {}, 'unknown key "model.cels"'),
        ({"hog": HOG, "typo": {"trainer": "hogg"}}, {}, "unknown trainer"),
        ({"hog": HOG, "typo": {"trainer": "viola_jones", "model.stages": 99}}, {}, "Write that many"),
        ({"hog": HOG, "tiled": {"input.tiles": 2}}, {}, "does not train on tiles"),
        ({"hog": HOG, "pose": POSE}, {"design": "search"}, "a search cannot leave levels out"),
    ],
)
def test_what_is_still_refused(levels, keys, message, data, tmp_path):
    with pytest.raises(ablate.InputError, match=message):
        ablate.plan(study_of(tmp_path, data, levels, **keys), results=tmp_path)
