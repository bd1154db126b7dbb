"""`ablate export`, after a study in which fusion did not clearly win."""

import json

import pytest
from command_line import ablate
from exportable import write_squares
from typer.testing import CliRunner

from ablate import InputError, evaluate, load_model, predict
from ablate.cli.main import app


@pytest.fixture(scope="module")
def study(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    data = write_squares(folder / "data", val=2)  # too few images for any win to be clear
    summary = run(folder, data, seeds=3, ensemble={"augment": 0}, export=False)
    assert summary["fusion"]["fused"] and not summary["fusion"]["wins"]
    return folder, summary


def export(folder, *options):
    arguments = ["export", folder / "study.yaml", "--results", folder / "results", *options]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_fused_exports_the_fusion_that_did_not_ship(study, tmp_path):
    folder, fusion = study[0], study[1]["fusion"]["fused"]
    assert len(json.loads(export(folder, "--json").stdout)["members"]) == 1
    made = json.loads(export(folder, "--fused", "--json").stdout)
    assert (made["export"], made["members"]) == (str(folder / "results/simulated/export-fused"), fusion["members"])
    predict(made["export"], folder / "data/images", tmp_path / "found.json")
    scored = evaluate(folder / "data", tmp_path / "found.json", split="test")
    assert scored["ap"] == pytest.approx(fusion["held_out"]["ap"], abs=1e-4)


@pytest.mark.parametrize("options", [("--trial", 0), ("--where", "seed=1"), ("--max-members", 1)])
def test_one_model_cannot_be_fused(study, options):
    with pytest.raises(InputError, match=f"--fused.*{options[0]}"):
        export(study[0], "--fused", *options)


def test_where_takes_a_level_as_it_is_printed_or_as_it_was_written(run, tmp_path):
    run(tmp_path, seeds=1, ensemble=False, export=False, factors={"input.size": [[192, 160], [160, 128]]})
    for level in ("160x128", "[160, 128]"):
        made = json.loads(export(tmp_path, "--where", f"input.size={level}", "--json").stdout)
        assert [member["trial"] for member in made["members"]] == [1]


def test_a_failed_check_exits_1_and_leaves_no_bundle(run, tmp_path):
    run(tmp_path, seeds=1, ensemble=False, export=False, base={"model.export_shift": 1})
    result = export(tmp_path, "-o", tmp_path / "model")
    assert result.exit_code == 1 and "the export failed" in result.stderr
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_the_command_exports_through_ray(study):
    folder = study[0]
    options = "--where", "seed=2", "--precision", "fp16", "-o", "door model"
    printed, _ = ablate("export", "study.yaml", *options, cwd=folder)
    assert "seed 2" in printed and f"Exported it: {folder / 'door model'}" in printed and "In fp16 it loses" in printed
    assert load_model(folder / "door model").bundle.precision == "fp16"
    assert "from 0 to 2" in ablate("export", "study.yaml", "--trial", 3, cwd=folder, code=2)[1]
