import numpy as np
import pytest
from simulated import run_in_process, write_data, write_study

import ablate
from ablate.api.shipping import ship
from ablate.engine.runner import Runner
from ablate.engine.workspace import Workspace
from ablate.protocol import Device


@pytest.mark.slow
def test_one_stage_and_two_stage_detectors_are_compared_fused_and_exported_together(tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "call", lambda runner, call, *given: call(runner.work, Device(gpu=False), *given))
    data = write_data(tmp_path / "data", train=16, val=6, test=0)
    base = {"model.backbone": "tiny", "input.size": [96, 80], "train.epochs": 10, "train.lr": 0.005}
    two_stage = {"trainer": "two_stage", "model.proposals": 64, "loss.roi_samples": 32, "model.roi_size": 5}
    factors = {"family": {"yolo": {"model.arch": "yolo"}, "faster_rcnn": two_stage}}
    keys = {"trainer": "dense", "seeds": 1, "export": True, "ensemble": {"weights": [1, 1]}}
    plan, outcomes, summary = run_in_process(write_study(tmp_path, data, base=base, factors=factors, **keys), tmp_path)
    assert [outcome.status for outcome in outcomes] == ["ok", "ok"] and len(summary["effects"]) == 1
    assert summary["ensemble"]["metrics"]["ap50"] > 0.3

    runner = Runner(None, Workspace(plan.store, plan.splits, "ap"), tmp_path, lambda note: None)
    shipped = ship(runner, plan, summary | {"shipped": "ensemble"})  # the export checks its boxes against the study's
    assert shipped["export"], shipped
    model = ablate.load_model(shipped["export"])
    members = [(member.trainer, member.is_onnx) for member in model.bundle.members]
    assert members == [("dense", True), ("two_stage", True)]
    assert np.isfinite(model(plan.splits.val.images[0].path).scores.max())
