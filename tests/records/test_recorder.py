import json
import socket
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from ablate.privacy import without_credentials
from ablate.records.entries import safe_name
from ablate.records.location import sqlite_path
from ablate.records.receipt import Receipt
from ablate.records.recorder import Recorder
from ablate.records.views import latest_view
from ablate.report.page import write_report

ONE_FACTOR = {"suppress.iou": [0.5, 0.3]}


def runs_of(client, experiment):
    """The parent, and the children by name."""
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = {run.info.run_name: run for run in runs if run is not parent}
    assert len(children) == len(runs) - 1
    assert {run.data.tags["mlflow.parentRunId"] for run in children.values()} == {parent.info.run_id}
    return parent, children


def dump(uri):
    with closing(sqlite3.connect(sqlite_path(uri))) as database:
        return list(database.iterdump())


def view_of(client, experiment, study):
    tags = client.get_experiment_by_name(experiment).tags
    return json.loads(json.loads(tags[f"mlflow.sharedViewState.ablate-{study}"])["state"])


def shown_by_view(client, name):
    view = view_of(client, name, name)
    order = f"{view['orderByKey']} {'ASC' if view['orderByAsc'] else 'DESC'}"
    experiment = client.get_experiment_by_name(name).experiment_id
    return client.search_runs([experiment], view["searchFilter"], order_by=[order])


@pytest.fixture(scope="module")
def recorded(simulate, record):
    plan, outcomes, summary = simulate("necks")
    artifacts = write_report(plan, outcomes, summary, plan.folder)
    record(plan, outcomes, summary, artifacts)
    return plan, outcomes, summary, artifacts


def test_each_trial_is_one_child_run_with_its_levels_numbers_and_curve(recorded, client):
    plan, outcomes, _, _ = recorded
    _, children = runs_of(client, "necks")
    assert children.keys() == {trial.label for trial in plan.trials}
    run = children["neck=hrfpn unused=0, seed 1"]
    (outcome,) = [outcome for outcome in outcomes if outcome.trial.label == run.info.run_name]
    assert {"factor.neck": "hrfpn", "factor.model.unused": "0", "seed": "1", "model.neck": "0.3"}.items() <= (
        run.data.params.items()
    )
    assert "suppress.sigma" not in run.data.params  # plain NMS has none
    assert (outcome.metrics | {"latency_ms": outcome.latency_ms}).items() <= run.data.metrics.items()
    curve = client.get_metric_history(run.info.run_id, "curve_ap")
    stored = outcome.trial.training.folder.progress().curve
    assert [(point.step, point.value) for point in curve] == [(n + 1, stored[n]["curve_ap"]) for n in range(3)]
    assert sorted(used.dataset.name for used in run.inputs.dataset_inputs) == ["data/test", "data/train", "data/val"]
    assert run.data.tags["ablate.code"] and run.data.tags["ablate.version"]


def test_dead_diverged_and_collapsed_show_as_such(recorded, client):
    parent, children = runs_of(client, "necks")
    seen = {name: (run.info.status, run.data.tags["status"]) for name, run in children.items()}
    assert seen["neck=wild unused=0, seed 0"] == ("FAILED", "diverged")
    assert seen["neck=wild unused=0, seed 1"] == ("FAILED", "collapsed")
    assert seen["neck=fpn unused=0, seed 0"] == ("FINISHED", "ok")
    assert "nan" in children["neck=wild unused=0, seed 0"].data.tags["cause"]
    assert parent.data.tags["effect/model.unused/1"] == "dead"
    dead = {name for name, run in children.items() if run.data.tags.get("dead_factors") == "model.unused"}
    assert dead == {name for name in children if "unused=1" in name}


def test_the_parent_holds_the_effects_and_the_report(recorded, client):
    _, _, summary, _ = recorded
    parent, _ = runs_of(client, "necks")
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["effect/neck/hrfpn"] == summary["effects"][0]["delta"]
    assert parent.data.metrics["best/held_out_ap"] == summary["best"]["held_out"]["ap"]
    assert [file.path for file in client.list_artifacts(parent.info.run_id)] == ["report.html", "tables"]
    assert len(client.list_artifacts(parent.info.run_id, "tables")) == 6


def test_the_saved_view_lists_the_trials_best_first(recorded, client):
    plan, _, summary, _ = recorded
    shown = shown_by_view(client, "necks")
    assert len(shown) == len(plan.trials)
    assert shown[0].data.metrics["ap"] == summary["best"]["metrics"]["ap"]


def test_a_repeat_changes_nothing_in_the_database(recorded, record, mlflow_uri):
    plan, outcomes, summary, artifacts = recorded
    before = dump(mlflow_uri)
    record(plan, outcomes, summary | {"trainings": {"run": 0, "reused": 12}}, artifacts)
    assert dump(mlflow_uri) == before


def test_a_trial_that_is_sent_again_logs_only_what_is_new(simulate, record, client):
    plan, outcomes, summary = simulate("timed later", factors={}, seeds=1)
    record(plan, [replace(outcomes[0], latency_ms=None)], summary)
    record(plan, outcomes, summary)
    (run,) = runs_of(client, "timed later")[1].values()
    points = {name: len(client.get_metric_history(run.info.run_id, name)) for name in ("ap", "loss", "latency_ms")}
    assert points == {"ap": 1, "loss": 3, "latency_ms": 1}


def test_trials_that_leave_the_study_leave_its_view_until_they_return(simulate, record, client):
    whole, fewer = (
        simulate("edited", factors=factors, seeds=1) for factors in (ONE_FACTOR, {"suppress.iou": [0.5, 0.6]})
    )
    for study, level, runs in ((whole, "0.3", 2), (fewer, "0.6", 3), (whole, "0.3", 3)):
        record(*study)
        parent, children = runs_of(client, "edited")
        assert len(children) == runs
        assert {run.data.params["factor.suppress.iou"] for run in shown_by_view(client, "edited")} == {"0.5", level}
        assert [tag for tag in parent.data.tags if tag.startswith("effect/")] == [f"effect/suppress.iou/{level}"]


@pytest.mark.parametrize("many", [1, 100], ids=["in a process apart", "in a thread"])
def test_an_interruption_leaves_no_run_running(many, simulate, record, client, mlflow_uri, monkeypatch):
    monkeypatch.setattr("ablate.records.recorder.MANY_TRIALS", many)
    plan, outcomes, summary = simulate(name := f"interrupted {many}", factors={}, seeds=1, base={"train.fails": [0]})
    with pytest.raises(KeyboardInterrupt), Recorder(plan, mlflow_uri, pytest.fail) as recorder:
        recorder.started()
        recorder.progressed(plan.trials, finished=False)
        raise KeyboardInterrupt
    parent, children = runs_of(client, name)
    assert [run.info.status for run in (parent, *children.values())] == ["KILLED", "KILLED"]

    record(plan, outcomes, summary)
    parent, children = runs_of(client, name)
    assert [run.info.status for run in (parent, *children.values())] == ["FAILED", "FAILED"]
    assert children["base, seed 0"].data.tags["cause"] == "RuntimeError: out of memory"


def test_an_unreachable_server_warns_once_and_a_later_run_sends_everything(simulate, record, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    plan, outcomes, summary = simulate("offline", factors=ONE_FACTOR, seeds=1)
    warnings = []
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        with Recorder(plan, f"http://someone:{'hunter2' * 40}@{address}", warnings.append) as recorder:
            recorder.started()
            recorder.progressed(plan.trials, finished=True)
            recorder.concluded(outcomes, summary, ())
    (warning,) = warnings
    assert address in warning and "hunter2" not in warning and "someone" not in warning

    record(plan, outcomes, summary)
    _, children = runs_of(client, "offline")
    assert {name: run.data.metrics["ap"] for name, run in children.items()} == {
        outcome.trial.label: outcome.metrics["ap"] for outcome in outcomes
    }
    assert {run.data.metrics["epoch"] for run in children.values()} == {3}


def test_a_database_is_not_in_place_until_it_is_whole(simulate, client, tmp_path, monkeypatch):
    plan, database, seen, warnings = simulate("killed", factors={}, seeds=1)[0], tmp_path / "mlflow.db", [], []

    def die_while_migrating(*_):
        seen.append(database.exists())  # what a kill would leave
        raise OSError("No space left on device")

    monkeypatch.setattr("alembic.command.upgrade", die_while_migrating)
    with Recorder(plan, f"sqlite:///{database}", warnings.append) as recorder:
        recorder.started()
    assert seen == [False] and not database.exists()
    assert "No space left" in warnings[0]


def test_a_receipt_holds_until_the_study_or_the_database_changes(simulate, record, client, mlflow_uri):
    plan, outcomes, summary = simulate("receipt", factors={}, seeds=1)
    record(plan, outcomes, summary)
    answer = {"registered": None}
    for uri, kept in (("http://127.0.0.1:1", None), (mlflow_uri, answer)):
        Receipt(plan, summary, uri).keep(answer)
        assert Receipt(plan, summary, uri).answer() == kept
    assert Receipt(plan, summary | {"notes": ["new"]}, mlflow_uri).answer() is None
    client.delete_run(runs_of(client, "receipt")[1]["base, seed 0"].info.run_id)
    assert Receipt(plan, summary, mlflow_uri).answer() is None


def test_studies_can_share_an_experiment_and_the_last_one_opens(simulate, record, client):
    for name in ("second by name", "first by name"):
        record(*simulate(name, factors={}, seeds=1, mlflow={"experiment": "team"}))
    experiment = client.get_experiment_by_name("team")
    assert len(client.search_runs([experiment.experiment_id])) == 4
    tags = [{"key": key, "value": value} for key, value in experiment.tags.items()]
    link = latest_view([{"experiment_id": experiment.experiment_id, "tags": tags}, {"experiment_id": "0"}])
    assert link.endswith("viewStateShareKey=ablate-first%20by%20name")


def test_a_factor_that_mixes_numbers_and_words_is_a_column_but_no_axis(simulate, record, client):
    factors = {"mAP@0.5 (%)": {"1": {"suppress.min_score": 0.02}, "high": {"suppress.min_score": 0.5}}, **ONE_FACTOR}
    record(*simulate("mixed", factors=factors, seeds=1))
    view = view_of(client, "mixed", "mixed")
    assert "params.`factor.mAP_0.5 ___`" in view["selectedColumns"]
    assert view["compareRunCharts"][0]["selectedParams"] == ["factor.suppress.iou"]


@pytest.mark.parametrize("name", ["mAP@0.5", "a/../b", "/ap", "ap50/", "a//b", "..x", ".", "x" * 300, "é:\n"])
def test_any_name_becomes_one_that_mlflow_accepts(name, client):
    from mlflow.utils.validation import _validate_metric

    _validate_metric(safe_name(name), 1.0, 0, 0)
    assert safe_name("ap50/person") == "ap50/person"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgresql://me:p@ss@127.0.0.1/runs", "postgresql://127.0.0.1/runs"),
        ("postgresql://127.0.0.1/runs?password=secret&x=1", "postgresql://127.0.0.1/runs?password=&x=1"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_credentials_are_taken_out_of_addresses(given, shown):
    assert without_credentials(given) == shown
