"""Whole studies of `exportable.Squares` in this process: what a worker would run is called directly."""

import pytest
from exportable import write_squares
from simulated import run_in_process, write_study

from ablate.analysis.summary import summarise
from ablate.api.shipping import prepare_variants, ship
from ablate.engine.runner import Runner
from ablate.engine.workspace import Workspace
from ablate.protocol import Device


@pytest.fixture(scope="module", autouse=True)
def worker_calls():
    """The name of each function that was sent to a worker."""
    calls = []

    def call(runner, function, *arguments):
        calls.append(function.__name__)
        return function(runner.work, Device(gpu=False), *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "call", call)
        yield calls


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares") / "data")


@pytest.fixture(scope="session")
def run(squares):
    def run_study(folder, data=squares, **keys):
        keys = {"trainer": "exportable:Squares", "export": True, "base": {"train.precision": "fp32"}, **keys}
        plan, outcomes, _ = run_in_process(write_study(folder, data, **keys), folder / "results")
        runner = Runner(None, Workspace(plan.store, plan.splits, "ap"), folder, lambda note: None)
        prepare_variants(runner, plan)
        summary = summarise(plan, outcomes)
        return summary | ship(runner, plan, summary)

    return run_study
