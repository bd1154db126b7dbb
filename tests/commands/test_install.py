"""Installs the committed tree as a user would, and runs a shipped study by name from an empty folder."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_a_shipped_study(way, tmp_path):
    """The new environment borrows this one's libraries, which spares it gigabytes of torch."""
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    source = f"git+{CHECKOUT.as_uri()}"
    if way == "wheel":
        run("git", "clone", CHECKOUT, "clone", cwd=tmp_path)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=tmp_path)
        source = next((tmp_path / "dist").glob("*.whl"))
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", source, cwd=tmp_path)

    (empty := tmp_path / "empty").mkdir()
    where = run(python, "-c", "import ablate_trainers; print(ablate_trainers.__file__)", cwd=empty)
    assert where.startswith(str(packages))
    shorter = ["--set", "seeds=1", "--set", "train.epochs=1"]
    summary = json.loads(run(tmp_path / "env/bin/ablate", "run", "demo", *shorter, "--json", cwd=empty))
    assert {trial["status"] for trial in summary["trials"]} == {"ok"}
    assert (Path(summary["export"]) / "bundle.json").is_file() and Path(summary["report"]).is_file()
