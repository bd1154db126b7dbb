import subprocess
import sys

import pytest
from command_line import ablate
from simulated import run_in_process, write_data, write_study
from typer.testing import CliRunner

from ablate import InputError, plan
from ablate.api.starter import init
from ablate.cli.main import app
from ablate.cli.summary import print_summary

UNEXPORTED = {"export": None, "report": "report.html", "mlflow": "http://127.0.0.1:5000"}


@pytest.mark.parametrize("command", [command.name for command in app.registered_commands])
def test_every_command_has_an_example_and_json(command):
    text = CliRunner().invoke(app, [command, "--help"], terminal_width=200).output
    assert f"ablate {command} " in text.partition("Example")[2] and "--json" in text


def test_importing_ablate_and_its_command_loads_nothing_heavy():
    script = "import sys, ablate.cli.main; print({'torch', 'ray', 'mlflow', 'numpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_bad_input_exits_2_and_writes_nothing(tmp_path):
    out, err = ablate("run", "quick", "--data", "[red]nowhere", cwd=tmp_path, code=2)
    assert out == "" and "[red]nowhere" in err
    assert not list(tmp_path.iterdir())


def test_init_writes_a_study_that_plans_from_anywhere(tmp_path):
    data = write_data(tmp_path / "my: data")
    written = init(data, tmp_path / "studies/first.yaml")
    assert plan(written["study"], results=tmp_path / "results")["trainings"]["run"] == 2 * 3
    with pytest.raises(InputError, match="exists already"):
        init(data, written["study"])


def test_a_smoke_run_names_the_arm_that_fails_and_keeps_nothing(tmp_path):
    levels = {"fine": {}, "broken": {"train.fails": [0]}}
    write_study(
        tmp_path, write_data(tmp_path / "data"), factors={"kind": levels}, export=True, base={"train.epochs": 999}
    )
    result, _ = ablate("run", "study.yaml", "--smoke", "--json", cwd=tmp_path, code=1)
    assert [(trial["status"], trial["cause"]) for trial in result["trials"]] == [
        ("ok", ""),
        ("failed", "RuntimeError: out of memory"),
    ]
    assert not list((tmp_path / "results").iterdir())


def test_the_terminal_shows_a_dead_factor_a_diverged_trial_and_a_collapsed_seed(tmp_path, capsys):
    base, factors = {"train.diverges": [1], "train.collapses": [2]}, {"[red]spare": {"a": {}, "b": {"model.unused": 1}}}
    study = write_study(
        tmp_path, write_data(tmp_path / "data", val=8), base=base, factors=factors, seeds=3, design="ladder"
    )
    print_summary(run_in_process(study, tmp_path / "results")[2] | UNEXPORTED, tmp_path / "results")
    lines = capsys.readouterr().out.splitlines()
    assert any(line.split()[:1] == ["[red]spare"] and "dead" in line for line in lines)
    assert "Diverged: [red]spare=a, seed 1 and 1 more. loss became nan in epoch 3" in lines
    assert any(line.startswith("Collapsed: [red]spare=a, seed 2") for line in lines)
    assert any(line.startswith("+ [red]spare=b") for line in lines)


def test_a_fusion_that_wins_but_is_not_exported_is_not_said_to_ship(tmp_path, capsys):
    summary = run_in_process(write_study(tmp_path, write_data(tmp_path / "data"), seeds=3), tmp_path / "results")[2]
    print_summary(summary | UNEXPORTED, tmp_path / "results")
    printed = capsys.readouterr().out
    assert "It clearly won on val." in printed and "ships" not in printed
