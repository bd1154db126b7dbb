"""From a study to a bundle, and from a bundle to boxes, on real ONNX Runtime."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import numpy as np
import pytest
from exportable import SIZE, picture, write_squares

from ablate import InputError, evaluate, load_model, predict
from ablate.api.exporting import export
from ablate.deploy.runtime import LIBRARIES
from ablate.deploy.sessions import choose_provider, import_onnxruntime
from ablate.errors import ExportError

SCALES = {"model.gain": [1.0, 0.05]}


@pytest.fixture(scope="module")
def study(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, run(folder, factors=SCALES, seeds=2)


def exported(study, *output, **options):
    return export(study[0] / "study.yaml", *output, results=study[0] / "results", **options)


def scores_on(data, bundle, folder, split="test", **options):
    predict(bundle, data / "images", folder / "found.json", **options)
    return evaluate(data, folder / "found.json", split=split)


def same_boxes(first, second):
    return len(first) == len(second) > 0 and np.allclose(first.boxes, second.boxes, atol=1e-3)


def test_an_ensemble_with_its_variants_scores_what_the_study_said(study, squares, tmp_path):
    summary = study[1]
    assert summary["shipped"] == "ensemble" and summary["fusion"]["wins"]
    assert any("predict.flip" in member["changes"] for member in summary["ensemble"]["members"])
    assert len(summary["trials"]) == 4 and [effect["factor"] for effect in summary["effects"]] == ["model.gain"]
    for split, figures in {"val": "metrics", "test": "held_out"}.items():
        scored = scores_on(squares, summary["export"], tmp_path, split)
        assert scored["ap"] == pytest.approx(summary["ensemble"][figures]["ap"], abs=1e-4)


def test_a_second_run_needs_no_worker_even_for_a_deleted_bundle(study, run, worker_calls):
    shutil.rmtree(study[1]["export"])
    worker_calls.clear()
    assert run(study[0], factors=SCALES, seeds=2) == study[1]
    assert worker_calls == [] and load_model(study[1]["export"]).bundle.members[1:]


@pytest.mark.slow
def test_families_mix_whatever_their_scores_and_formats(run, squares, tmp_path):
    kinds = {"onnx": {}, "other": {"trainer": "exportable:WithoutOnnx", "model.gain": 30}}
    summary = run(tmp_path, factors={"kind": kinds}, seeds=[3], ensemble={"weights": [1, 1]})
    assert summary["ensemble"]["calibrations"]
    summary = run(tmp_path, factors={"kind": kinds}, seeds=[3])
    model = load_model(summary["export"], trust_code=True)
    assert {member.is_onnx for member in model.bundle.members} == {True, False}
    scored = scores_on(squares, summary["export"], tmp_path, trust_code=True)
    assert scored["ap"] == pytest.approx(summary["ensemble"]["held_out"]["ap"], abs=1e-4)


def test_a_tiled_model_ships_with_its_tiles(run, tmp_path):
    data = write_squares(tmp_path / "large", size=(2 * SIZE[0], SIZE[1]), val=4, test=2)
    tiled = {"predict.tiles": [2, 1], "predict.tile_overlap": 0.2, "predict.size": [192, 128]}
    summary = run(tmp_path, data, base=tiled, seeds=1, ensemble=False)
    assert summary["best"]["held_out"]["ap50"] > 0.9
    assert scores_on(data, summary["export"], tmp_path)["ap"] == pytest.approx(summary["best"]["held_out"]["ap"])


@pytest.mark.slow
def test_a_model_of_one_size_still_gets_an_ensemble(run, tmp_path):
    summary = run(tmp_path, base={"model.fixed_size": True}, seeds=1, export=False)
    assert any("one size only" in note for note in summary["notes"])
    assert len(summary["fusion"]["fused"]["members"]) == 2


def test_boxes_that_moved_fail_the_export_though_ap_did_not(run, tmp_path):
    """With no error and this shift, every box still has an IoU above 0.95 with its object."""
    good = run(tmp_path, base={"model.error": 0}, seeds=1, ensemble=False)
    manifest = Path(good["export"], "bundle.json").read_bytes()
    bad = run(tmp_path, base={"model.error": 0, "model.export_shift": 0.3}, seeds=1, ensemble=False)
    assert bad["export"] is None and "0.0% of the confident boxes match" in bad["export_error"]
    assert bad["export_error"].count(f"{good['best']['metrics']['ap']:.4f}") == 2
    assert Path(good["export"], "bundle.json").read_bytes() == manifest


@pytest.mark.parametrize(("precision", "stored_as"), [("fp16", "FLOAT16"), ("int8", "INT8")])
def test_a_reduced_precision_states_its_own_loss(study, squares, tmp_path, precision, stored_as):
    import onnx

    made = exported(study, precision=precision, trial=0, max_loss=0.1)
    kinds = {each.data_type for each in onnx.load(Path(made["export"], "network-1.onnx")).graph.initializer}
    assert getattr(onnx.TensorProto, stored_as) in kinds
    checks = made["bundle"]["checks"]
    assert checks["fp32"]["bundle_ap"] == pytest.approx(study[1]["trials"][0]["metrics"]["ap"])
    assert checks[precision]["bundle_ap"] == pytest.approx(scores_on(squares, made["export"], tmp_path, "val")["ap"])


def test_a_precision_that_shifts_the_scores_still_counts_as_many(study, squares, monkeypatch, tmp_path):
    """Its one bias is off, which lowers every score and keeps their order."""
    shift = lambda values: np.where(values == -38, -41, values).astype(np.float16)  # noqa: E731
    monkeypatch.setattr("ablate.deploy.reduced._halved", shift)
    made = [exported(study, trial=2, precision=precision, max_loss=0.5)["export"] for precision in ("fp32", "fp16")]
    whole, shifted = (predict(bundle, squares / "images", tmp_path / "found.json") for bundle in made)
    assert shifted["count_threshold"] < whole["count_threshold"] / 2
    assert shifted["counted"] == pytest.approx(whole["counted"], rel=0.03)


def test_a_precision_that_loses_too_much_is_refused(study, monkeypatch, tmp_path):
    monkeypatch.setattr("ablate.deploy.reduced._halved", lambda values: np.round(values, 1).astype(np.float16))
    with pytest.raises(ExportError, match="--max-loss"):
        exported(study, tmp_path / "model", precision="fp16", trial=3)
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_export_ships_another_trial_or_keeps_to_a_budget(study):
    trials, own = study[1]["trials"], Path(study[1]["export"], "bundle.json").read_bytes()
    made = exported(study, where={"model.gain": "0.05", "seed": "1"})
    assert [member["trial"] for member in made["members"]] == [3] and made["metrics"] == trials[3]["metrics"]
    assert load_model(made["export"]).bundle.members[0].recipe["model"]["gain"] == 0.05
    assert len(exported(study, max_members=1)["members"]) == 1
    budget = 0.99 * study[1]["ensemble"]["latency_ms"]
    assert exported(study, max_latency_ms=budget)["latency_ms"] <= budget
    assert Path(study[1]["export"], "bundle.json").read_bytes() == own


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"trial": 4}, "from 0 to 3"),
        ({"where": {"model.gian": 1}}, 'Did you mean "model.gain"'),
        ({"where": {"seed": 5}}, "no such trial"),
        ({"max_latency_ms": 1e-6}, "The fastest takes"),
        ({"max_members": 0}, "--max-members"),
        ({"precision": "int4"}, "--precision"),
        ({"set": {"model.error": 2}}, "none of its trials has a result"),
    ],
)
def test_export_refuses_what_it_cannot_do(study, options, complaint):
    with pytest.raises(InputError, match=complaint):
        exported(study, **options)


def test_a_bundle_slower_than_its_budget_says_so(study, monkeypatch):
    monkeypatch.setattr("ablate.engine.exporting.speed", lambda *_: {"ms": 9e9, "provider": "slow", "device": "slow"})
    (note,) = exported(study, trial=1, precision="int8", max_loss=1, max_latency_ms=1e6)["notes"]
    assert "past the limit of 1e+06 ms" in note


def test_export_replaces_nothing_but_a_bundle(study, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="something else is there"):
        exported(study, tmp_path, trial=0)
    made = exported(study, tmp_path / "model", trial=0)
    Path(made["export"], "notes.txt").write_text("mine")
    exported(study, tmp_path / "model", trial=1)
    assert Path(made["export"], "notes.txt").read_text() == "mine"


def test_batches_and_shapes_do_not_change_the_boxes(study):
    sizes = [SIZE, (96, 128), (640, 64), (128, 128), SIZE]
    pictures = [picture(number, size)[0] for number, size in enumerate(sizes)]
    model = load_model(study[1]["export"])
    alone = [model(pixels) for pixels in pictures]
    for batch_size in (1, 2, 64):
        together = load_model(study[1]["export"], batch_size=batch_size)(pictures)
        assert [len(found) for found in together] == [len(found) for found in alone]
        assert same_boxes(together[0], alone[0]) and same_boxes(together[-1], alone[-1])
    assert [len(model(np.full(shape, 255, np.uint8))) for shape in [(1, 1, 3), (2, 5000, 3)]] == [0, 0]
    assert model.speed["images"] == 7 and model.speed["ms_per_image"] > 0


def test_a_camera_may_reuse_its_buffer(study):
    model, buffer = load_model(study[1]["export"]), picture(0)[0]

    def camera():
        for number in range(3):
            buffer[:] = picture(number)[0]
            yield buffer

    assert all(same_boxes(found, model(picture(n)[0])) for n, found in enumerate(model.stream(camera())))


def test_counting_uses_the_threshold_chosen_on_val(study, squares, tmp_path):
    result = predict(study[1]["export"], squares / "images", tmp_path / "counted.json", counted=True)
    assert result["count_threshold"] == study[1]["ensemble"]["thresholds"]["count_mae"]
    objects = sum(len(picture(number)[1]) for number in range(result["images"]))
    written = len(json.loads((tmp_path / "counted.json").read_text())["annotations"])
    assert written == result["counted"] == pytest.approx(objects, rel=0.03)


def test_the_provider_is_the_users_and_never_a_remote_one_unasked(study, monkeypatch):
    assert load_model(study[1]["export"], provider="CPU").speed["provider"] == "CPUExecutionProvider"
    with pytest.raises(InputError, match=r'no provider "abacus".*cpu'):
        load_model(study[1]["export"], provider="abacus")
    offered = ["AzureExecutionProvider", "OpenVINOExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: offered)
    assert [choose_provider(None), choose_provider("openvino")] == offered[:0:-1]


def test_the_card_gives_the_facts_and_keeps_names_as_text(study):
    card, ensemble = Path(study[1]["export"], "MODEL_CARD.md").read_text(), study[1]["ensemble"]
    assert f"| ap | {ensemble['held_out']['ap']:.3f} | {ensemble['metrics']['ap']:.3f} |" in card
    assert r"box \<b\>\*\|" in card and "| test | 6 |" in card and "| model.error | 1.5 |" in card
    assert "mirrored" in card and "CPUExecutionProvider" in card


def test_a_bundle_from_before_calibration_and_cards_still_runs(study, tmp_path):
    bundle = shutil.copytree(exported(study, trial=0)["export"], tmp_path / "old")
    manifest = json.loads((bundle / "bundle.json").read_text())
    old = {name: manifest[name] for name in ("format", "key", "classes", "members", "fusion_iou", "needs_torch")}
    del old["members"][0]["calibration"]
    (bundle / "bundle.json").write_text(json.dumps(old | {"card": {"thresholds": {"count_mae": 0.25}}}))
    model = load_model(bundle)
    assert len(model(picture(0)[0])) and model.bundle.count_threshold == 0.25


def test_the_requirements_name_all_that_the_commands_of_a_camera_box_import():
    modules = ["cli.main", *(f"api.{name}" for name in ("prediction", "tracking", "queues", "fuse", "evaluate"))]
    script = f"import sys, {', '.join(f'ablate.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    homes = packages_distributions()
    needed = _names(home for name in loaded for home in homes.get(name, ())) & _names(requires("ablate"))
    assert "numba" in needed and needed <= set(LIBRARIES)


def _names(requirements):
    return {re.match(r"[\w-]+", each)[0].lower() for each in requirements}


@pytest.mark.slow
def test_the_requirements_set_up_an_empty_environment(study, squares, tmp_path):
    def call(*command):
        return subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True, check=False)

    bundle, tools = shutil.copytree(study[1]["export"], tmp_path / "door camera/model"), tmp_path / "box/bin"
    call(sys.executable, "-m", "venv", "box")
    installed = call(tools / "pip", "install", "--no-compile", "--retries", "1", "-r", bundle / "requirements.txt")
    if "No matching distribution found for filelock" in installed.stderr:
        pytest.skip("No package index can be reached.")
    assert installed.returncode == 0, installed.stderr
    packages = {each["name"].lower() for each in json.loads(call(tools / "pip", "list", "--format", "json").stdout)}
    assert "onnxruntime" in packages and not packages & {"torch", "ray", "mlflow", "mlflow-skinny"}

    done = call(tools / "ablate", "predict", bundle, squares / "images", "-o", "found.json", "--provider", "cpu")
    assert "ms per image on CPUExecutionProvider" in done.stdout, done.stderr
    done = call(tools / "ablate", "eval", squares, "found.json", "--split", "test", "--json")
    assert json.loads(done.stdout)["ap"] == pytest.approx(study[1]["ensemble"]["held_out"]["ap"], abs=1e-4)
    done = call(tools / "ablate", "run", study[0] / "study.yaml")
    assert done.returncode == 2 and "Traceback" not in done.stderr
