"""A real network on real Ray, from a study file to a bundle's boxes."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from command_line import ablate

from ablate import InputError, evaluate, load_model, predict
from ablate.api.running import run
from ablate.data.scenes.folder import SceneSettings, write_scenes

STUDY = """
name: small
data: scenes
base: {model.backbone: tiny, input.size: [160, 96], train: {epochs: 3, lr: 0.005, batch: 4}}
design: ladder
factors:
  sync:
    off: {}
    on: {train.workers: 2, model.norm: sync}
seeds: 1
ensemble: {weights: [2, 1]}
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ship")
    write_scenes(folder / "scenes", SceneSettings(train_clips=24, val_clips=6, test_clips=3))
    (folder / "study.yaml").write_text(STUDY)
    return folder, ablate("run", "study.yaml", "--json", cwd=folder)[0]


def test_two_workers_with_sync_norm_train_about_what_one_does(study):
    one, two = study[1]["trials"]
    assert (one["status"], two["status"]) == ("ok", "ok")
    assert one["metrics"]["ap50"] > 0.02
    assert two["metrics"]["ap50"] == pytest.approx(one["metrics"]["ap50"], rel=0.5)
    assert study[1]["ensemble"]["weights"] == [2, 1]


def test_a_moved_bundle_scores_what_its_trial_scored(study, tmp_path):
    folder, summary = study
    bundle = shutil.copytree(summary["export"], tmp_path / "copied model")
    ablate("predict", bundle, folder / "scenes/images", "-o", "found.json", cwd=tmp_path)
    for split, figures in {"val": "metrics", "test": "held_out"}.items():
        scored = evaluate(folder / "scenes", tmp_path / "found.json", split=split)
        assert scored["ap"] == pytest.approx(summary[summary["shipped"]][figures]["ap"], abs=0.002)


def test_a_bundle_runs_without_torch_ray_or_mlflow(study):
    folder, summary = study
    script = (
        "import sys, ablate; found = ablate.load_model(sys.argv[1])(sys.argv[2]);"
        "print(len(found) > 0, {'torch', 'ray', 'mlflow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, summary["export"], next((folder / "scenes/images").iterdir())]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "True set()\n"


def test_predict_takes_a_video_and_goes_on_past_a_damaged_image(study, tmp_path):
    folder, summary = study
    image = next((folder / "scenes/images").iterdir())
    video = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (320, 240))
    for _ in range(3):
        video.write(cv2.imread(str(image)))
    video.release()
    predict(summary["export"], tmp_path / "clip.avi", tmp_path / "clip.txt")
    assert set(np.loadtxt(tmp_path / "clip.txt", delimiter=",")[:, 0]) == {1, 2, 3}

    shutil.copy(image, tmp_path / "Фото 1.JPG")
    (tmp_path / "broken.jpg").write_bytes(b"not a picture")
    result = predict(summary["export"], tmp_path, tmp_path / "found.json")
    assert result["images"] == 1 and "broken.jpg" in result["problems"][0]


def test_a_bundle_imports_no_code_unless_it_is_trusted(study, tmp_path):
    bundle = shutil.copytree(study[1]["export"], tmp_path / "model")
    manifest = json.loads((bundle / "bundle.json").read_text())
    manifest["members"][0]["suppress"]["method"] = "someones_module:Suppression"
    (bundle / "bundle.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="--trust-code"):
        load_model(bundle)


def test_a_baseline_is_compared_on_the_same_images_without_training(study, tmp_path):
    folder, summary = study
    bundle = shutil.copytree(summary["export"], tmp_path / "present")
    predict(bundle, folder / "scenes/images", tmp_path / "present.json")
    baselines = {"bundle": bundle, "file": tmp_path / "present.json"}
    again = run(folder / "study.yaml", set={"baselines": baselines}, results=folder / "results")
    assert again["trainings"]["run"] == 0
    assert [row["gain"]["delta"] for row in again["baselines"]] == pytest.approx([0, 0], abs=0.002)
