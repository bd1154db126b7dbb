import json
import shutil
from pathlib import Path

import pytest
from learning import CARTS, write_camera

from ablate import load_dataset
from ablate.api import retraining
from ablate.api.prediction import load_model
from ablate.deploy.bundle import Bundle
from ablate.errors import InputError
from ablate.recipe import Track
from ablate.records.registry import bundle_of
from ablate.store.files import read_tensors

slow = pytest.mark.slow


def verdicts(result):
    return {camera["name"]: camera["verdict"] for camera in result["gate"]["cameras"]}


def members(site):
    bundle = bundle_of("models:/people@champion", f"sqlite:///{site.results}/mlflow.db")
    return [read_tensors(file)[0] for file in sorted(bundle.glob("*.safetensors"))]


def test_a_new_camera_from_refusal_to_rollback(site):
    assert site.retrain()["outcome"] == "unchanged"

    write_camera(site.cameras / "till", 1)
    refused = site.retrain(set={"train.forgets": [0]})
    assert (refused["outcome"], site.champion) == ("kept", 1)
    assert "camera door" in refused["reason"]
    assert verdicts(refused) == {"door": "worse", "till": "better"}
    assert site.retrain()["outcome"] == "unchanged"

    promoted = site.retrain(force=True)
    assert (promoted["outcome"], promoted["champion"], site.champion) == ("promoted", 2, 2)
    assert promoted["changes"] == {"till": {"new": 60, "corrected": 0}}
    assert verdicts(promoted) == {"door": "held", "till": "better"}
    assert [weights["generation"] for weights in members(site)] == [2]
    assert site.retrain()["outcome"] == "unchanged"
    assert site.run()["registered"] | {"reason": ""} == {"name": "people", "version": 1, "champion": 2, "reason": ""}

    assert site.rollback()["champion"] == site.champion == 1
    assert "rolled back" in (again := site.retrain())["reason"] and again["outcome"] == "unchanged"
    with pytest.raises(InputError, match="no earlier champion"):
        site.rollback()

    runs = site.decisions()
    assert [(run.data.tags["ablate.outcome"], run.info.status) for run in runs] == [
        (outcome, "FINISHED") for outcome in ("kept", "promoted", "rolled_back")
    ]
    assert runs[0].data.metrics["camera/door/high"] < 0
    assert "camera door" in Path(site.client.download_artifacts(runs[0].info.run_id, "decision.html")).read_text()
    assert len(site.client.search_model_versions()) == 2


@slow
def test_scrambled_labels_are_refused_and_their_correction_is_promoted(site):
    write_camera(site.cameras / "till", 1)
    held_out = {image.name for image in load_dataset(site.cameras / "till").images if image.split == "val"}
    write_camera(site.cameras / "till", 1, scrambled={n for n in range(60) if f"{500 + n}.png" not in held_out})
    assert site.retrain()["outcome"] == "kept"
    write_camera(site.cameras / "till", 1)
    assert site.retrain()["outcome"] == "promoted"


@slow
def test_corrected_labels_alone_cause_a_retraining(bare_site):
    write_camera(bare_site.cameras / "door", 0, scrambled=range(25))
    bare_site.run()
    write_camera(bare_site.cameras / "door", 0)
    result = bare_site.retrain(bare_site.cameras / "door")
    assert (result["outcome"], result["changes"]) == ("promoted", {"door": {"new": 0, "corrected": 25}})


@slow
def test_the_registry_and_the_images_are_all_that_it_needs(site, tmp_path):
    uri = f"sqlite:///{site.results}/mlflow.db"
    for gone in ("store", "people"):
        shutil.rmtree(site.results / gone)
    (site.folder / "study.yaml").unlink()
    moved = site.cameras.rename(tmp_path / "moved")
    write_camera(moved / "till", 1)
    with pytest.raises(InputError, match="camera door"):
        retraining.retrain("people", moved / "till", results=tmp_path / "other", mlflow=uri, settle=0)
    assert (
        retraining.retrain("people", moved, results=tmp_path / "other", mlflow=uri, settle=0)["outcome"] == "promoted"
    )
    assert [weights["generation"] for weights in members(site)] == [2]


@slow
def test_a_retired_camera_and_a_small_one(site):
    shutil.rmtree(site.cameras / "door")
    write_camera(site.cameras / "till", 1)
    write_camera(site.cameras / "<b>yard", 2, range(6))
    result = site.retrain(retired=["door"])
    assert (result["outcome"], result["gate"]["unchecked"]) == ("promoted", ["<b>yard", "door"])
    assert "<b>yard" not in Path(result["report"]).read_text()
    write_camera(site.cameras / "hall", 3)
    assert site.retrain()["outcome"] == "promoted"


@slow
def test_a_new_class_is_learnt_and_hides_no_loss(site):
    write_camera(site.cameras / "a carts", CARTS)
    result = site.retrain(set={"train.forgets": [0]})
    assert (result["outcome"], verdicts(result)["door"]) == ("kept", "worse")
    assert site.retrain(force=True)["outcome"] == "promoted"
    model = load_model("models:/people@champion", results=site.results, trust_code=True)
    assert [category.name for category in model.classes] == ["person", "cart"]
    assert model.classes[0].id == 1 != model.classes[1].id


@slow
def test_every_member_of_an_ensemble_is_continued(bare_site):
    summary = bare_site.run(seeds=3, ensemble={"augment": 0}, base={"model.quality": 0.6})
    count = len(members(bare_site))
    assert summary["shipped"] == "ensemble" and count > 1
    write_camera(bare_site.cameras / "till", 1, range(120))
    assert bare_site.retrain()["outcome"] == "promoted"
    assert [weights["generation"] for weights in members(bare_site)] == [2] * count
    assert len({int(weights["stream"][0]) for weights in members(bare_site)}) == count


@slow
def test_a_tuned_tracker_is_handed_on(site):
    uri = f"sqlite:///{site.results}/mlflow.db"
    bundle = Bundle.read(folder := bundle_of("models:/people@champion", uri))
    bundle.but(track=Track(iou=0.25, min_score=bundle.card["thresholds"]["f1"])).write(folder)
    write_camera(site.cameras / "till", 1)
    assert site.retrain()["outcome"] == "promoted"
    bundle = Bundle.read(bundle_of("models:/people@champion", uri))
    assert bundle.track == Track(iou=0.25, min_score=bundle.card["thresholds"]["f1"])


@slow
def test_a_search_finds_the_better_rate(bare_site):
    bare_site.run(base={"model.quality": 0.8, "train.lr": 0.1})
    write_camera(bare_site.cameras / "till", 1)
    assert bare_site.retrain(search=4)["outcome"] == "promoted"
    summary = json.loads((bare_site.results / "people-retrain" / "summary.json").read_text())
    assert (len(summary["trials"]), summary["best"]["levels"]) == (4, {"from": "lr 0.01"})


@slow
def test_the_latency_limit_refuses_and_a_failure_is_tried_again(site):
    write_camera(site.cameras / "till", 1)
    failed = site.retrain(set={"train.fails": [0]})
    assert failed["failed"] and "out of memory" in failed["reason"] and not site.decisions()
    result = site.retrain(max_latency_ms=0.001)
    assert result["outcome"] == "kept" and "latency limit" in result["reason"]


@slow
def test_a_rollback_during_a_retraining_stands(site, monkeypatch):
    write_camera(site.cameras / "till", 1)
    assert (first := site.retrain())["outcome"] == "promoted", first
    write_camera(site.cameras / "hall", 2)
    real = retraining.contest
    monkeypatch.setattr(retraining, "contest", lambda *given: site.rollback() and real(*given))
    assert (site.retrain()["outcome"], site.champion) == ("kept", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set": {"model.quality": 1}}, "Run a new study"),
        ({"margin": float("nan")}, "--margin"),
        ({"search": 99}, "--search"),
        ({"data": "nowhere"}, "no such folder"),
        ({}, 'no model "people"'),
    ],
)
def test_bad_requests(bare_site, options, message):
    with pytest.raises(InputError, match=message):
        bare_site.retrain(**options)
