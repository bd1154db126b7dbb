import base64
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from command_line import ablate, start
from exportable import write_squares
from learning import write_camera

from ablate.api.adapting import adapted
from ablate.api.retraining import retrain
from ablate.errors import InputError
from ablate.privacy import NO_TELEMETRY
from ablate.records.registry import bundle_of
from ablate.study.study import load_study
from ablate.study.trainers import load_trainer

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mlflow_command(*arguments, port, cwd, **variables):
    """A server of MLflow's, on loopback."""
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"  # noqa: PTH120
    environment = os.environ | NO_TELEMETRY | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | variables
    command = [sys.executable, "-m", "mlflow", *map(str, arguments), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=cwd, env=environment) as server:
        try:
            deadline = time.monotonic() + 300
            while True:
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    assert server.poll() is None and time.monotonic() < deadline
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}"
        finally:
            for process in (
                [*psutil.Process(server.pid).children(recursive=True), server] if server.poll() is None else ()
            ):
                process.kill()


def post(address, *images, **params):
    rows = [{"image": base64.b64encode(content).decode()} for content in images]
    body = json.dumps({"dataframe_records": rows, "params": params}).encode()
    request = urllib.request.Request(f"{address}/invocations", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)["predictions"]


def test_mlflow_serves_the_boxes_that_predict_gives(bare_site):
    site, port = bare_site, free_port()
    base = {"model.backbone": "tiny", "train.epochs": 4, "train.lr": 0.005, "input.size": [96, 64]}
    assert site.run(trainer="dense", base=base)["registered"]["version"] == 1
    image = site.cameras / "door" / "images" / "3.png"
    ablate("predict", "models:/people@champion", image, "-o", "boxes.json", cwd=site.folder)
    expected = json.loads((site.folder / "boxes.json").read_text())["annotations"]
    assert expected

    serve = "models", "serve", "-m", "models:/people@champion", "--env-manager", "local"
    uri = f"sqlite:///{site.results}/mlflow.db"
    with mlflow_command(*serve, port=port, cwd=site.folder, MLFLOW_TRACKING_URI=uri) as address:
        (served,) = post(address, image.read_bytes())
        assert [row["boxes"] for row in post(address, *[image.read_bytes()] * 2, min_score=1.0)] == [[], []]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post(address, b"no image")
    corners = [[x, y, x + width, y + height] for x, y, width, height in (row["bbox"] for row in expected)]
    np.testing.assert_allclose(served["boxes"], corners, atol=1e-3)
    np.testing.assert_allclose(served["scores"], [row["score"] for row in expected], atol=1e-6)
    assert (served["class_ids"], set(served["classes"])) == ([row["category_id"] for row in expected], {"person"})


def test_a_later_study_replaces_the_champion_only_through_the_gate(site):
    worse = site.run(base={"model.quality": 0.5})["registered"]
    assert (worse["version"], worse["champion"]) == (None, 1) and "camera door" in worse["reason"]
    assert site.run(base={"model.quality": 0.5})["registered"] == worse
    assert len(site.decisions()) == 1

    other = write_camera(site.cameras / "till", 1)
    elsewhere = site.run(other, name="other", mlflow={"model": "people"}, base={"model.quality": 1.0})["registered"]
    assert elsewhere["champion"] == 1 and "Worse on camera door" in elsewhere["reason"]

    assert site.run(base={"model.quality": 1.0})["registered"]["version"] == site.champion == 2
    assert site.rollback()["champion"] == site.run(base={"model.quality": 1.0})["registered"]["champion"] == 1


def test_a_loss_to_a_version_that_was_rolled_back_does_not_count(bare_site):
    def offer(quality):
        return bare_site.run(base={"model.quality": quality})["registered"]["champion"]

    assert [offer(quality) for quality in (0.3, 1.0, 0.8)] == [1, 2, 2]
    bare_site.rollback()
    assert offer(0.8) == 3


def test_a_registered_model_is_a_baseline(bare_site):
    site, data = bare_site, write_squares(bare_site.folder / "squares")

    def run(error, **keys):
        return site.run(data, trainer="exportable:Squares", base={"model.error": error}, **keys)

    with pytest.raises(InputError, match=r'study.yaml.*no model "people"'):
        run(2, baselines={"present": "models:/people@champion"})
    present = run(2)["best"]["held_out"]["ap"]
    summary = run(0.5, baselines={"present": "models:/people@champion", "first": "models:/people/1"})
    assert summary["registered"]["version"] == 2 and len(summary["baselines"]) == 2
    for row in summary["baselines"]:
        assert row["held_out"]["ap"] == pytest.approx(present, abs=1e-4)
        assert row["gain"]["delta"] == pytest.approx(summary["best"]["held_out"]["ap"] - present, abs=1e-4)


def test_a_detector_comes_from_the_studys_own_registry(site):
    keys = {"data": "cameras/door", "detector": "models:/people@champion"}
    (file := site.folder / "given.yaml").write_text(
        json.dumps(keys | {"mlflow": {"uri": "sqlite:///results/mlflow.db"}})
    )
    located = adapted(load_study(file, None, None), site.folder / "other results").base["detector"].value
    assert located == str(bundle_of("models:/people/1", f"sqlite:///{site.results}/mlflow.db"))


def test_renaming_a_class_does_not_blind_the_gate(site):
    (labels := site.cameras / "door" / "labels.json").write_text(labels.read_text().replace("person", "pedestrian"))
    assert 'class "person"' in site.run(base={"model.quality": 0.3})["register_error"]
    with pytest.raises(InputError, match="--retired person"):
        site.retrain(retired=["another"])
    assert site.champion == 1


def test_a_dead_server_costs_nothing_and_a_live_one_does_it_all(bare_site, monkeypatch, empty_database):
    site, port = bare_site, free_port()
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    tracking = {"uri": f"http://127.0.0.1:{port}"}
    summary = site.run(mlflow=tracking)
    assert summary["export"] and summary["registered"] is None and "cannot be used" in summary["register_error"]
    with pytest.raises(InputError, match="cannot be used"):
        site.retrain(mlflow=tracking["uri"])

    server = "server", "--workers", 1, "--backend-store-uri", f"sqlite:///{shutil.copy(empty_database, site.folder)}"
    with mlflow_command(*server, port=port, cwd=site.folder) as uri:
        again = site.run(mlflow=tracking)
        assert (again["trainings"]["run"], again["registered"]["version"]) == (0, 1)
        write_camera(site.cameras / "till", 1)
        assert site.retrain(mlflow=uri)["outcome"] == "promoted"
        assert bundle_of("models:/people@champion", uri) == bundle_of("models:/people/2", uri)
        assert bundle_of("models:/people/1", uri) != bundle_of("models:/people/2", uri)


def test_moved_results_and_the_users_own_trainer_go_with_the_model(bare_site, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (module := bare_site.folder / "my_trainer.py").write_text("import learning\nclass Mine(learning.Learner): pass\n")
    bare_site.run(trainer="my_trainer:Mine")
    module.unlink()
    del sys.modules["my_trainer"]
    moved = bare_site.results.rename(tmp_path / "moved")
    write_camera(bare_site.cameras / "till", 1)
    assert retrain("people", bare_site.cameras, results=moved, settle=0)["outcome"] == "promoted"
    assert not bare_site.results.exists()


def test_the_champion_runs_with_its_own_code(bare_site, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (module := bare_site.folder / "edited.py").write_text("import learning\nclass Mine(learning.Learner): pass\n")
    before = bare_site.run(trainer="edited:Mine")["best"]["metrics"]["ap"]
    module.write_text(
        "import learning\nclass Mine(learning.Learner):\n    def load(self, recipe, classes, weights, device):\n"
        "        return super().load(recipe, classes, {k: v / 2 for k, v in weights.items()}, device)\n"
    )
    del sys.modules["edited"]
    load_trainer.cache_clear()
    assert bare_site.run(trainer="edited:Mine", base={"model.quality": 1.0})["registered"]["champion"] == 1
    assert bare_site.decisions()[0].data.metrics["overall/champion"] == pytest.approx(before, abs=1e-6)


def test_of_two_commands_one_runs(site):
    write_camera(site.cameras / "till", 1)
    command = "retrain", "people", "--data", "cameras", "--set", "train.epoch_seconds=10", "--json"
    both = [start(*command, cwd=site.folder) for _ in range(2)]
    results = [json.loads(process.communicate(timeout=900)[0]) for process in both]
    assert sorted((each["outcome"], each["busy"]) for each in results) == [("promoted", False), ("unchanged", True)]
    assert [process.returncode for process in both] == [0, 0]
    assert "version 1" in ablate("rollback", "people", cwd=site.folder)[0]
    assert 'Did you mean "people"' in ablate("rollback", "peple", cwd=site.folder, code=2)[1]
