"""What `ablate submit` packs, and what it refuses before it reaches a cluster."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from local_stack.server import HOST, free_port

from ablate.api import packing
from ablate.api.submitting import submit
from ablate.engine import jobs
from ablate.errors import InputError
from ablate.study.origin import VARIABLE, Origin
from ablate.study.study import load_study


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else yaml.safe_dump(text))
    return folder / "study.yaml"


def packed(study):
    luggage = packing.Luggage()
    packing.add_code_of(load_study(study), luggage)
    return sorted(name.as_posix() for name in luggage.files)


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_code_that_a_study_names_goes_along_and_nothing_else(tmp_path, monkeypatch):
    factors = {"loss.box": ["diou", "mine_loss:f", "torchvision.ops:generalized_box_iou_loss"]}
    beside = {
        "study.yaml": {"data": "data", "trainer": "mine_net.trainer:T", "factors": factors},
        "mine_loss.py": "import numpy\ndef f():\n    import mine_common",
        "mine_net/trainer.py": "import mine_elsewhere",
        "mine_net/anchors.csv": "",
        "mine_net/__pycache__/trainer.pyc": "",
        "mine_common.py": "X = 1",
        ".gitignore": "mine_common.py",
    }
    left = dict.fromkeys(["unused.py", ".env", "mine_net/.env", "data/1.jpg", "results/mlflow.db"], "X = 1")
    write(tmp_path / "library", {"mine_elsewhere.py": "X = 1"})
    monkeypatch.syspath_prepend(tmp_path / "library")
    expected = ["mine_common.py", "mine_loss.py", "mine_net/anchors.csv", "mine_net/trainer.py"]
    assert packed(write(tmp_path / "project", beside | left)) == [
        "mine_elsewhere.py",
        *(f"study/{n}" for n in expected),
    ]


def test_an_installed_trainer_goes_with_its_entry_point(tmp_path, monkeypatch):
    installed = {
        "shop_nets/__init__.py": "class Net: ...",
        "shop_nets-2.0.dist-info/METADATA": "Name: shop-nets\nVersion: 2.0\n",
        "shop_nets-2.0.dist-info/entry_points.txt": "[ablate.trainers]\nshop = shop_nets:Net\n",
    }
    write(tmp_path / "site-packages", installed)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert set(installed) <= set(packed(write(tmp_path / "project", {"study.yaml": {"data": "d", "trainer": "shop"}})))


def test_a_commands_script_goes_with_its_imports_and_its_files(tmp_path):
    base = {"train.command": "python mine_train.py --config=a.yaml {detections}", "train.watch": ["lists/*.txt"]}
    files = {"mine_train.py": "import mine_helper", "mine_helper.py": "X = 1", "a.yaml": "", "lists/1.txt": ""}
    study = write(tmp_path, {"study.yaml": {"data": "d", "trainer": "command", "base": base}, "b.yaml": "", **files})
    assert packed(study) == sorted(f"study/{name}" for name in files)


def test_in_a_job_paths_mean_what_they_meant_to_the_submitter(tmp_path, monkeypatch):
    levels = {"a": {}, "b": {"data": "../more"}, "c": {"pretrain": {"data": "s3://bucket/first"}}}
    files = {"study.yaml": {"data": ["here", "~/there", "scenes"], "factors": {"extra": levels}}}

    def paths():
        study = load_study("project/study.yaml", overrides={"factors.data": ["x", "scenes"]})
        return study.file.data, [level.settings for factor in study.factors for level in factor.levels]

    write(tmp_path / "laptop/project", files | {"scenes/labels.json": ""})
    monkeypatch.chdir(tmp_path / "laptop")
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    expected, origin = paths(), Origin.of(Path.cwd() / "project")
    assert [source.path for source in expected[0]][1:] == [tmp_path / "me/there", tmp_path / "laptop/project/scenes"]

    (tmp_path / "laptop").rename(tmp_path / "gone")
    write(tmp_path / "job/project", files)
    monkeypatch.chdir(tmp_path / "job")
    monkeypatch.setenv("HOME", str(tmp_path / "ray"))
    monkeypatch.setenv(VARIABLE, origin.model_dump_json())
    assert paths() == expected


def test_an_upload_past_rays_limit_is_refused_with_the_largest_file(tmp_path):
    write(tmp_path, {"code/weights.bin": "", "code/a.py": "X = 1"})
    os.truncate(tmp_path / "code/weights.bin", packing.MAX_BYTES)
    luggage = packing.Luggage()
    luggage.add(tmp_path / "code", Path("code"))
    with pytest.raises(InputError, match=r"The largest is .*weights\.bin"):
        luggage.write(tmp_path / "job")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"set": {"mlflow.uri": "postgresql://me:hunter22@db/runs"}}, "holds a password or key"),
        ({"runtime_env": "token.yaml"}, "^RAY_AUTH_TOKEN, AWS_SECRET_ACCESS_KEY holds a password or key"),
        ({"runtime_env": "git.yaml", "address": None}, "No cluster is named"),  # so it got past that check
        ({"runtime_env": "folder.yaml"}, "remove `working_dir`"),
        ({"include": [".."]}, "give a file or folder that lies in"),
        ({"data": ["a", "b"]}, "--data is given twice"),
        ({"address": f"{HOST}:6379"}, "not a job server's address"),
    ],
)
def test_refusals(arguments, cause, tmp_path, monkeypatch):
    files = {
        "token.yaml": "env_vars: {RAY_AUTH_TOKEN: abc, LANG: C, AWS_SECRET_ACCESS_KEY: hunter22}",
        "git.yaml": {"pip": ["git+ssh://git@example.com/team/library.git"]},
        "folder.yaml": {"working_dir": "."},
    }
    study = write(tmp_path, {"study.yaml": {"data": "d"}, **files})
    monkeypatch.chdir(tmp_path)
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match=cause) as refusal:
        submit(study, **{"address": f"http://{HOST}:{free_port()}"} | arguments)
    assert "hunter22" not in str(refusal.value)


@pytest.mark.cluster
def test_the_log_survives_broken_connections_with_nothing_lost_or_repeated(monkeypatch):
    from ray.job_submission import JobStatus

    log, cuts = "first\nsecond\nthird\nlast\n", [8, 0, 3, 15]

    class Client:
        """Each connection breaks after the next of `cuts` characters. The job then ends, killed."""

        async def tail_job_logs(self, job):
            for character in log[: cuts.pop(0)]:
                yield character
            raise ConnectionResetError

        def get_job_info(self, job):
            if len(cuts) == 2:
                raise ConnectionError
            return SimpleNamespace(status=JobStatus.RUNNING if cuts else JobStatus.FAILED, driver_exit_code=-9)

        def get_job_logs(self, job):
            return log

    monkeypatch.setattr("ray.job_submission.JobSubmissionClient", lambda address: Client())
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0)
    shown = []
    assert jobs.JobServer(f"http://{HOST}:{free_port()}").follow("job", shown.append) == jobs.Ending("failed", 137)
    assert "".join(shown) == log
