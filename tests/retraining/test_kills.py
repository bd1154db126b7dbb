"""The real command gets SIGKILL at a chosen call of MLflow's client. The same command must then finish the job."""

import os
import signal
import subprocess
import sys

import pytest
from command_line import TESTS
from learning import write_camera, write_study

from ablate import load_model

pytestmark = pytest.mark.slow

DYING = """
import os, signal, sys
import learning, pytest
from ablate.cli.main import main
from ablate.records.runs import import_mlflow

moment, step = sys.argv.pop(1).split()
client = import_mlflow().MlflowClient
real = getattr(client, step)

def dying(*arguments, **options):
    if moment == "after":
        real(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(client, step, dying)
learning.run_without_ray(pytest.MonkeyPatch())
main()
"""


def kill(site, when, *arguments):
    environment = os.environ | {"PYTHONPATH": str(TESTS), "TMPDIR": str(site.folder)}
    ended = subprocess.run([sys.executable, "-c", DYING, when, *arguments], cwd=site.folder, env=environment)
    assert ended.returncode == -signal.SIGKILL


def boxes_served(site):
    model = load_model("models:/people@champion", results=site.results, trust_code=True)
    return len(model(site.cameras / "door/images/3.png"))


def statuses(site):
    return [run.info.status for run in site.decisions()]


@pytest.mark.parametrize(
    ("when", "serving"),
    [
        ("before log_model_artifacts", 1),
        ("after create_model_version", 1),
        ("before set_registered_model_alias", 1),
        ("after set_registered_model_alias", 2),
    ],
)
def test_during_a_promotion(site, when, serving):
    write_camera(site.cameras / "till", 1)
    kill(site, when, "retrain", "people", "--data", "cameras", "--settle", "0")
    assert site.champion == serving and boxes_served(site) and statuses(site) == ["RUNNING"]
    assert (site.retrain()["outcome"], site.champion) == ("promoted" if serving == 1 else "unchanged", 2)
    assert boxes_served(site) and len(site.client.search_model_versions()) == 2
    assert statuses(site) == ["KILLED"] * (serving == 1) + ["FINISHED"]


def test_during_the_first_registration(bare_site):
    study = write_study(bare_site.folder, bare_site.cameras / "door")
    kill(bare_site, "before set_registered_model_alias", "run", study)
    assert bare_site.run()["registered"]["version"] == bare_site.champion == 1
    assert boxes_served(bare_site) and len(bare_site.client.search_model_versions()) == 1


def test_during_a_rollback(site):
    write_camera(site.cameras / "till", 1)
    site.retrain()
    kill(site, "before set_registered_model_alias", "rollback", "people")
    assert site.champion == 2
    assert site.rollback()["champion"] == site.champion == 1
    assert statuses(site) == ["FINISHED", "KILLED", "FINISHED"]
