"""A bundle exported to a real S3 server, and run from there."""

import uuid

import pytest
from exportable import picture, write_squares
from local_stack.s3_server import BUCKET
from simulated import run_in_process, write_study

from ablate import InputError, export, load_model
from ablate.engine.runner import Runner
from ablate.protocol import Device
from ablate.store.store import Store

pytestmark = pytest.mark.cluster


def test_a_bundle_is_exported_to_s3_and_its_replacement_is_noticed(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "call", lambda runner, step, *given: step(runner.work, Device(gpu=False), *given))
    study = write_study(tmp_path, write_squares(tmp_path / "data"), trainer="exportable:Squares", ensemble=False)
    run_in_process(study, results := tmp_path / "results")
    place = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    for trial in (0, 1):
        here = export(study, trial=trial, results=results)["export"]
        assert export(study, f"{place}/door", trial=trial, results=results)["export"] == f"{place}/door"
        local, remote = (load_model(model)(picture(0)[0]) for model in (here, f"{place}/door"))
        assert len(local) and remote.boxes.tolist() == local.boxes.tolist()
    assert len(Store(f"{place}/door").names("runtime")) == 1

    with pytest.raises(InputError, match="something else is there"):
        export(study, place, trial=0, results=results)
    with pytest.raises(InputError, match="not a bundle"):
        load_model(place)
