"""Background subtraction, and what the planner, a study and a bundle do for a trainer that needs ordered frames."""

import json
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from simulated import run_in_process, write_data, write_study

import ablate
from ablate import InputError
from ablate.analysis.variants import augmentations
from ablate.api.shipping import shipment_of
from ablate.deploy.bundle import Member
from ablate.engine.exporting import export
from ablate.engine.workspace import Workspace
from ablate.inference.predict import predict_dataset, predict_images
from ablate.protocol import Device
from ablate.study.trainers import load_trainer

SIZE, FRAMES = (128, 64), 50


def scene(camera):
    noise = np.random.default_rng(camera).integers(0, 256, (SIZE[1], 4 * SIZE[0], 3), np.uint8)
    return cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 2), None, 0, 150, cv2.NORM_MINMAX)


def frame(camera, left=None, pan=0):
    pixels = scene(camera)[:, pan : pan + SIZE[0]].copy()
    if left is not None:
        pixels[20:44, left : left + 12] = 255
    return pixels


def write_camera(folder, camera, pan=0):
    """A square crosses the picture. Frames are named 1.png to 50.png, which is not the order of the alphabet."""
    (folder / "img1").mkdir(parents=True)
    (folder / "gt").mkdir()
    for at in range(FRAMES):
        cv2.imwrite(str(folder / f"img1/{at + 1}.png"), frame(camera, 4 + 2 * at, pan * at)[..., ::-1])
    (folder / "gt/gt.txt").write_text("".join(f"{at + 1},1,{5 + 2 * at},21,12,24,1,1,1\n" for at in range(FRAMES)))
    (folder / "seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    return folder


def study_of(folder, data, **keys):
    return write_study(folder, data, **{"trainer": "background", "seeds": 1, "metric": "ap50"} | keys)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    for camera in (0, 1):
        write_camera(folder / "data" / f"camera{camera}", camera)
    factors = {"model.scenes": [True, False], "predict.method": ["mog2", "knn"]}
    plan, outcomes, summary = run_in_process(study_of(folder, folder / "data", factors=factors), folder / "results")
    work = Workspace(plan.store, plan.splits, "ap50")
    runner = SimpleNamespace(work=work, note=print, call=lambda task, *given: task(work, Device(gpu=False), *given))
    trials = {tuple(trial.levels.values()): trial for trial in plan.trials}
    export(
        runner,
        replace(shipment_of(plan, summary | {"shipped": "best"}, folder / "model"), trials=[trials[False, "knn"]]),
    )
    return SimpleNamespace(folder=folder, plan=plan, outcomes=outcomes, work=work, trials=trials)


@pytest.fixture(params=["mog2", "knn"])
def follow(request, study):
    trial = study.trials[True, request.param]
    detector, recipe = study.work.detector(trial.training, Device()), trial.recipe
    return lambda frames, batch=None, **changes: list(
        predict_images(detector, frames, recipe.input, recipe.predict.but(**changes), batch)
    )


def test_a_still_clip_gives_nothing_and_a_moving_square_one_box(follow):
    found = follow([frame(7)] * 10 + [frame(7, left) for left in range(10, 100, 15)])  # a camera new to it
    assert not any(map(len, found[:10]))
    assert [each.boxes.tolist() for each in found[10:]] == [[[left, 20, left + 12, 44]] for left in range(10, 100, 15)]


def test_a_known_camera_needs_no_warm_up(follow):
    assert [len(follow([frame(camera, 50)])[0]) for camera in (0, 1, 7)] == [1, 1, 0]


def test_whoever_stands_still_becomes_background(follow):
    short, long = (follow([frame(0, 50)] * 30, history=history) for history in (20, 5000))
    assert (len(short[0]), len(short[-1]), len(long[-1])) == (1, 0, 1)


def test_batches_do_not_change_the_boxes(follow):
    frames = [frame(7, left) for left in range(10, 70, 2)]
    one, seven = ([each.boxes.tolist() for each in follow(frames, batch)] for batch in (1, 7))
    assert one == seven and any(one)


@pytest.mark.parametrize("method", ["mog2", "knn"])
def test_neither_the_order_of_the_images_nor_another_camera_changes_a_clips_boxes(study, method):
    trial, val = study.trials[False, method], study.plan.splits.val
    own = np.random.default_rng(0).permutation(np.flatnonzero(["camera1" in image.name for image in val.images]))
    assert 0 < len(own) < len(val)
    detector = study.work.detector(trial.training, Device())
    alone = predict_dataset(detector, val.take(own), trial.recipe.input, trial.recipe.predict)
    expected = trial.suppressed("val").take(own)
    assert len(alone.flat) and alone.counts.tolist() == expected.counts.tolist()
    np.testing.assert_array_equal(alone.flat.boxes, expected.flat.boxes)


def test_settings_of_subtraction_share_a_training_and_the_scene_helps(study):
    scores = {tuple(outcome.trial.levels.values()): outcome.metrics["ap50"] for outcome in study.outcomes}
    assert len(study.plan.trainings) == 2
    assert scores[True, "mog2"] == scores[True, "knn"] == pytest.approx(1) and scores[False, "mog2"] < 0.9
    assert study.plan.study.file.ensemble.augment and augmentations(study.outcomes, study.plan.study.file) == []


@pytest.mark.slow
def test_predict_takes_each_folder_as_a_clip_in_the_order_of_its_numbers(study, tmp_path):
    ablate.predict(study.folder / "model", study.folder / "data", tmp_path / "boxes.json")
    written = json.loads((tmp_path / "boxes.json").read_text())
    names = {image["id"]: image["file_name"] for image in written["images"]}
    found = sorted((names[box["image_id"]], round(box["bbox"][0])) for box in written["annotations"])
    model = ablate.load_model(study.folder / "model")
    expected = [
        (f"camera{camera}/img1/{at + 1}.png", round(float(box[0])))
        for camera in (0, 1)
        for at, boxes in enumerate(model([frame(camera, 4 + 2 * at) for at in range(FRAMES)]))
        for box in boxes.boxes
    ]
    assert len(found) > FRAMES and found == sorted(expected)
    with pytest.raises(InputError, match="one folder of frames per camera"):
        model([frame(0), frame(0)[:40]])


def test_its_bundle_carries_the_trainer_and_not_torch(study):
    folder = study.folder / "model"
    assert not json.loads((folder / "bundle.json").read_text())["needs_torch"]
    assert "torch" not in (folder / "requirements.txt").read_text()
    assert "ablate_trainers/classical/background.py" in zipfile.ZipFile(next(folder.glob("runtime/*.whl"))).namelist()
    network = load_trainer("torchvision").recipe()
    assert Member.of("network-1.safetensors", 1, "torchvision", network).torch


def test_still_images_a_moving_camera_and_tiles_are_refused(study, tmp_path):
    for data, base, complaint in (
        (write_data(tmp_path / "stills", 4, 4, 0), {}, "needs the frames of a video, in order, and .* is a still"),
        (write_camera(tmp_path / "pan", 0, pan=1), {}, "needs a fixed camera, and the one that filmed"),
        (study.folder / "data", {"predict.flip": True}, "no tiles, scales or flip"),
    ):
        with pytest.raises(InputError, match=complaint):
            run_in_process(study_of(tmp_path, data, base=base), tmp_path / "results")
