"""The search as the engine drives it, but in this process. tests/commands runs one on Ray."""

import pytest
from simulated import run_in_process, write_data, write_study

from ablate.analysis.outcomes import read_outcomes
from ablate.api.planning import plan_of, prepared
from ablate.engine.stages import complete
from ablate.engine.timing import measure_latencies, untimed
from ablate.engine.workspace import Workspace
from ablate.errors import InputError
from ablate.protocol import Device
from ablate.store.files import write_json

RATE = {"train.lr": {"low": 1e-4, "high": 1.0, "log": True}}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("search") / "data", train=2, val=12, test=0)


def search(folder, data, factors, limit=None, base=None, **settings):
    base = {"train.epochs": 6, "model.quality": 0.8} | (base or {})
    study = write_study(folder, data, design="search", factors=factors, search=settings, base=base, name="search")
    with prepared(study, None, None, folder / "results", None, False) as (maker, _):
        plan, state = plan_of(maker)
    work, device, fed = Workspace(plan.store, plan.splits, "ap"), Device(gpu=False), []
    while len(fed) != limit and (task := state.next()):
        fed.append(task[0])

        def stop_if_told(row):
            if state.should_stop(fed[-1], row):
                raise SystemExit  # as Tune does

        try:
            complete(work, *task, device, on_step=stop_if_told)
        except SystemExit:
            pass
        else:
            measure_latencies(work, device, untimed(work, task[1]) if state.settings.times_trials else [])
        state.conclude_finished()
    state.save()
    return state, fed


def test_a_search_finds_the_best_rate_and_stops_poor_trainings(tmp_path, data):
    state, _ = search(tmp_path, data, RATE | {"suppress.iou": [0.99, 0.5]}, trials=14)
    winner = state.winner().trial
    assert 1e-3 < winner.levels["train.lr"] < 1e-1 and winner.levels["suppress.iou"] == 0.5
    stopped = [attempt for attempt in state.attempts.values() if attempt.stopped]
    assert len(state.attempts) == 14 and len(stopped) >= 4
    assert {outcome.status for attempt in stopped for outcome in read_outcomes(attempt.trials)} == {"stopped"}
    state.confirm_if_ended()
    assert [(trial.seed, trial.recipe) for trial in state.confirmations] == [(s, winner.recipe) for s in (1, 2, 3)]


def test_a_search_resumes_and_extends_without_repeating_work(tmp_path, data):
    runs = [search(tmp_path, data, RATE, limit, trials=trials)[1] for limit, trials in [(3, 5), (9, 5), (9, 5), (9, 7)]]
    assert [len(fed) for fed in runs] == [3, 2, 0, 2]
    assert len({training.key for fed in runs for training in fed}) == 7


def test_a_study_that_needs_a_stopped_training_continues_it(tmp_path, data):
    state, _ = search(tmp_path, data, RATE, trials=6)
    partial = next(attempt for attempt in state.attempts.values() if attempt.stopped)
    first_epoch = partial.training.folder.progress().curve[0]
    base = {"train.epochs": 6, "model.quality": 0.8} | partial.point
    plan, _, _ = run_in_process(write_study(tmp_path, data, base=base, seeds=1), tmp_path / "results")
    assert plan.trials[0].training.key == partial.training.key
    assert partial.training.folder.progress().curve[0] == first_epoch and partial.training.folder.ending()


def test_a_finite_space_is_used_up_and_conditions_hold(tmp_path, data):
    factors = {"model.neck": [0, 0.1], "model.unused": {"low": 1, "high": 3, "when": {"model.neck": 0.1}}}
    state, _ = search(tmp_path, data, factors, trials=20)
    points = sorted(tuple(attempt.point.values()) for attempt in state.attempts.values())
    assert state.used_up and points == [(0,), (0.1, 1), (0.1, 2), (0.1, 3)]


def test_a_search_starts_from_the_store_and_from_findings(tmp_path, data):
    base, factors = {"train.epochs": 6, "model.quality": 0.8}, {"model.neck": [0, -0.6]}
    plan, _, summary = run_in_process(write_study(tmp_path, data, base=base, factors=factors), tmp_path / "results")
    write_json(plan.folder / "summary.json", summary)
    state, fed = search(tmp_path, data, factors | RATE, trials=4, start_from="simulated")
    free = [attempt.point for attempt in state.attempts.values() if not attempt.charged]
    assert free == [{"model.neck": 0, "train.lr": 0.01}]
    assert [training.variant.recipe.model.neck for training in fed] == [0] * 4


def test_the_winner_keeps_within_a_frame_rate(tmp_path, data):
    sizes = {"slow": {"model.neck": 0.2, "model.delay_ms": 110}, "fast": {"model.neck": -0.3}}
    state, _ = search(tmp_path, data, {"size": sizes}, base={"train.epochs": 1}, min_fps=10)
    assert state.winner().trial.levels == {"size": "fast"}


def test_a_time_budget_ends_the_search(tmp_path, data):
    state, fed = search(tmp_path, data, RATE, base={"train.epoch_seconds": 0.1}, minutes=0.01)
    assert len(fed) <= 6 and not state.remaining


def test_a_range_that_cannot_run_is_refused_before_training(tmp_path, data):
    with pytest.raises(InputError, match=r"suppress\.iou cannot be 60"):
        search(tmp_path, data, {"suppress.iou": {"low": 0.3, "high": 60}})


def test_a_dropped_level_takes_its_conditional_factors_with_it(tmp_path, data):
    factors = {"model.neck": [0, -0.4]}
    plan, _, summary = run_in_process(write_study(tmp_path, data, factors=factors, seeds=3), tmp_path / "results")
    write_json(plan.folder / "summary.json", summary)
    factors["model.head"] = {"low": 0.0, "high": 0.1, "when": {"model.neck": -0.4}}
    state, _ = search(tmp_path, data, factors, trials=2, start_from="simulated")
    assert [attempt.point for attempt in state.attempts.values()] == [{"model.neck": 0}]


def test_other_base_settings_make_another_search_and_stopping_can_be_undone(tmp_path, data):
    first, _ = search(tmp_path, data, RATE, trials=5)
    stopped = {training.key for training, attempt in first.attempts.items() if attempt.stopped}
    assert stopped and {t.key for t in search(tmp_path, data, RATE, trials=5, stop_early=False)[1]} == stopped
    assert not search(tmp_path, data, RATE, limit=0, base={"model.head": 0.1}, trials=5)[0].attempts
