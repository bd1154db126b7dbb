"""Tracker settings as factors. The detector is a file, a bundle or a training."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
import yaml
from onnx import parser
from queue_clips import detect, make_queue, write_mot, write_sequence
from simulated import run_in_process, write_data, write_study

import ablate
from ablate import Detections, InputError
from ablate.api.planning import plan_of, prepared
from ablate.api.shipping import shipment_of
from ablate.data.dataset import Category
from ablate.deploy.bundle import Bundle, Member
from ablate.engine.exporting import export
from ablate.engine.workspace import Workspace
from ablate.protocol import Device
from ablate.recipe import Input, Predict, Recipe

# Its one box is 16 x 32 pixels, at the mean column of the picture's light.
SPOT_FINDER = """
<ir_version: 10, opset_import: ["": 18]>
spot (uint8[B, H, W, 3] images) => (float[B, 1, 4] boxes, float[B, 1, 1] scores)
<int64[2] across = {1, 3}, int64[1] second = {1}, int64[3] shape = {-1, 1, 1}, float[4] moves = {1, 0, 1, 0},
 float[4] box = {-8, 16, 8, 48}, float zero = {0}, float width = {128}, float one = {1}, float score = {0.3}> {
    pixels = Cast <to = 1> (images)
    light = ReduceSum <keepdims = 0> (pixels, across)
    columns = Range (zero, width, one)
    weighted = Mul (light, columns)
    moment = ReduceSum (weighted, second)
    total = ReduceSum (light, second)
    mean = Div (moment, total)
    x = Reshape (mean, shape)
    shift = Mul (x, moves)
    boxes = Add (shift, box)
    nothing = Mul (x, zero)
    scores = Add (nothing, score)
}
"""


@pytest.fixture(scope="module")
def sequence(tmp_path_factory):
    return write_sequence(tmp_path_factory.mktemp("queue"), make_queue(0, seconds=20))


@pytest.fixture
def walk(tmp_path):
    """A sequence with frames, and a bundle that finds its one person."""
    folder, bundle = tmp_path / "walk", tmp_path / "bundle"
    (folder / "img1").mkdir(parents=True)
    for at in range(40):
        picture = np.zeros((64, 128, 3), np.uint8)
        picture[16:48, 10 + 2 * at : 26 + 2 * at] = 255
        cv2.imwrite(str(folder / f"img1/{at + 1:06d}.png"), picture)
    people = [Detections([[10 + 2 * at, 16, 26 + 2 * at, 48]], extras={"track": [1]}) for at in range(40)]
    write_mot(folder / "gt/gt.txt", people, truth=True)
    (folder / "seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    bundle.mkdir()
    onnx.save(parser.parse_model(SPOT_FINDER), bundle / "spot.onnx")
    recipe = Recipe(input=Input(size=(128, 64)), predict=Predict(size=(128, 64), max_candidates=8))
    members = (Member.of("spot.onnx", 1, "dense", recipe),)
    Bundle(key="spot", classes=(Category(1, "person"),), members=members, fusion_iou=None, card={}).write(bundle)
    return folder, bundle


def study_file(folder, **keys):
    (folder / "study.yaml").write_text(yaml.safe_dump({"name": "tuning", "metric": "hota"} | keys, sort_keys=False))
    return folder / "study.yaml"


def imported_by(code, cwd):
    heavy = "print(json.dumps([name for name in ('torch', 'ray', 'mlflow') if name in sys.modules]))"
    printed = subprocess.check_output([sys.executable, "-c", f"import ablate, json, sys\n{code}\n{heavy}"], cwd=cwd)
    return json.loads(printed)


@pytest.mark.slow
def test_a_study_of_a_detections_file_finds_that_bridging_helps(sequence, tmp_path, monkeypatch):
    monkeypatch.setattr("ablate.engine.cluster.Cluster._start", lambda _: pytest.fail("Ray is not needed"))
    factors = {"track.bridge": [False, True], "track.low_score": [0.1, 0.1001]}
    study = study_file(tmp_path, data=str(sequence), detector=None, factors=factors)
    summary = ablate.run(study, results=tmp_path / "results")
    assert summary["trainings"]["run"] == 0 and summary["data"]["images"] == {"train": 0, "val": 100, "test": 100}
    bridge, low_score = summary["effects"]
    assert (bridge["verdict"], low_score["verdict"]) == ("better", "dead") and 0 < bridge["low"] < bridge["delta"]
    assert summary["baselines"][0]["name"] == "published SORT" and summary["baselines"][0]["gain"]["low"] > 0
    assert summary["export"] is None and "HOTA" in Path(summary["report"]).read_text()

    # The commands, given the chosen settings and the second half, reach the study's held-out figures.
    truth = list(make_queue(0, seconds=20).truth())
    write_mot(tmp_path / "half/gt/gt.txt", truth[100:], truth=True)
    boxes = write_mot(tmp_path / "boxes.txt", list(detect(truth, 0))[100:])
    ablate.track(None, tmp_path / "tracks.txt", detections=boxes, settings=summary["tracker"]["file"], fps=10)
    scored = ablate.evaluate(tmp_path / "half", tmp_path / "tracks.txt", tracks=True)
    for name in ("hota", "idf1", "count_mae"):
        assert scored[name] == pytest.approx(summary["best"]["held_out"][name], abs=1e-3)


@pytest.mark.slow
def test_the_chosen_settings_travel_in_the_bundle_to_a_machine_without_torch(walk, tmp_path):
    folder, bundle = walk
    factors = {"track.min_score": [0.9, "auto"], "track.max_gap": [1.5, 3]}
    summary = ablate.run(study_file(tmp_path, data="walk", detector="bundle", factors=factors), results=tmp_path / "r")
    Path(summary["export"], "notes.txt").touch()
    assert ablate.run(tmp_path / "study.yaml", results=tmp_path / "r")["best"] == summary["best"]
    assert Path(summary["export"], "notes.txt").exists()
    track = Bundle.read(Path(summary["export"])).track
    assert (track.min_score, track.max_gap) == (0.3, 1.5) and Bundle.read(bundle).track is None
    cameras = {"model": summary["export"], "cameras": {"a": {"source": "walk", "lines": {"b": [[0.5, 1], [0.5, 0]]}}}}
    (tmp_path / "cameras.yaml").write_text(yaml.safe_dump(cameras))
    code = f"ablate.track('walk', 'tracks.txt', model={summary['export']!r}); ablate.queue('cameras.yaml', 'out')"
    assert imported_by(code, tmp_path) == []
    assert ablate.evaluate(folder, tmp_path / "tracks.txt", tracks=True)["idf1"] == 1
    assert json.loads((tmp_path / "out/queues.json").read_text())["lines"][0]["forward"] == 1
    assert "Lower min_score" in ablate.track(folder, tmp_path / "none.txt", model=bundle)["notes"][0]


@pytest.mark.slow
def test_detectors_can_be_a_factor_and_ranges_can_be_searched(sequence, tmp_path):
    write_mot(tmp_path / "poor.txt", detect(make_queue(0, seconds=20).truth(), 0, blink=0.6, jitter=0.06))
    factors = {"detector": ["poor.txt", str(sequence / "det/det.txt")]}
    summary = ablate.run(study_file(tmp_path, data=str(sequence), factors=factors), results=tmp_path / "results")
    assert summary["effects"][0]["verdict"] == "better"
    searched = {"design": "search", "factors": {"track.iou": {"low": 0.1, "high": 0.9}}, "metric": "count_mae"}
    summary = ablate.run(
        study_file(tmp_path, data=str(sequence), detector="poor.txt", **searched), results=tmp_path / "r"
    )
    assert summary["tracker"]["settings"]["iou"] < 0.5 and len(summary["trials"]) > 2


def test_tracker_settings_share_one_training_and_ship_with_it(tmp_path):
    data = write_data(tmp_path / "data", train=4, val=20, test=0)
    labels = json.loads((data / "annotations/val.json").read_text())
    for image in labels["images"]:  # the simulated detector knows a picture by its colour, so one picture stands still
        image |= {"video_id": 1, "file_name": f"still/{image['id']}.png"}
        picture = cv2.imread(str(data / "images/door/00004.png"))
        picture[-1, -1] = image["id"]
        (data / "images/still").mkdir(exist_ok=True)
        cv2.imwrite(str(data / "images" / image["file_name"]), picture)
    people = [box | {"track_id": box["id"]} for box in labels["annotations"] if box["image_id"] == 4]
    labels["annotations"] = [
        box | {"image_id": at, "id": 100 * at + box["id"]} for at in range(4, 24) for box in people
    ]
    (data / "annotations/val.json").write_text(json.dumps(labels))
    keys = {"metric": "idf1", "seeds": 1, "ensemble": False, "factors": {"track.preset": ["tuned", "sort"]}}
    plan, _, summary = run_in_process(write_study(tmp_path, data, base={"track.min_hits": 25}, **keys), tmp_path / "r")
    tuned, published = (trial["metrics"] for trial in summary["trials"])
    assert (
        len(plan.trainings) == 1 and plan.trials[0].stages["val"].detections == plan.trials[1].stages["val"].detections
    )
    assert tuned["idf1"] == 0 < published["idf1"]  # only SORT shows unconfirmed tracks in a clip's first frames
    work = Workspace(plan.store, plan.splits, "idf1")
    runner = SimpleNamespace(
        work=work, note=print, call=lambda function, *given: function(work, Device(gpu=False), *given)
    )
    bundle = export(runner, shipment_of(plan, summary))
    assert (bundle.track.preset, bundle.track.min_score) == ("sort", bundle.card["thresholds"]["f1"]) != ("sort", 0)


def test_the_shipped_study_trains_nothing_and_has_no_dead_level(sequence, tmp_path):
    with prepared("tracking", sequence, None, tmp_path, None, False) as (maker, _):
        plan, _ = plan_of(maker)
    assert not plan.reasons() and len({trial.stages["val"].tracks for trial in plan.trials}) == len(plan.trials) > 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"detector": "gone.txt"}, "gone.txt does not exist"),
        ({"detector": None, "base": {"train.epochs": 2}}, "Only `track` keys apply"),
        ({"detector": None, "trainer": "dense"}, "not both"),
        ({"detector": None, "ensemble": {"max_members": 2}}, "builds no ensemble"),
        ({"factors": {"detector": {"a": {"detector": "study.yaml"}, "b": None}}}, "so all must"),
    ],
)
def test_a_study_that_cannot_work_is_refused(sequence, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        ablate.plan(study_file(tmp_path, data=str(sequence), **keys), results=tmp_path)


def test_photos_cannot_be_tracked(tmp_path):
    study = write_study(tmp_path, write_data(tmp_path / "data", 2, 6, 0), base={"track.iou": 0.2})
    with pytest.raises(InputError, match="tracking needs runs of 5 frames"):
        ablate.plan(study, results=tmp_path)


@pytest.mark.slow
def test_settings_tuned_on_half_of_a_real_clip_beat_published_sort_on_the_other(shared_data, tmp_path):
    clip = shared_data / "cameras/ADL-Rundle-6"
    summary = ablate.run("tracking", data=clip, set={"detector": clip / "det/Yolov5l/det.txt"}, results=tmp_path)
    assert summary["best"]["held_out"]["hota"] > summary["baselines"][0]["held_out"]["hota"] + 0.03
