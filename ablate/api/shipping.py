"""Exports what a study's summary says should ship."""

from typing import Any

from ..engine.exporting import Shipment, export_bundle
from ..engine.runner import Runner
from ..privacy import describe
from ..study.plan import Plan


def ship(runner: Runner, plan: Plan, summary: dict[str, Any]) -> dict[str, Any]:
    """The summary's `export`, and its `export_error` if there is one."""
    if plan.study.file.export is None or summary["best"] is None:
        return {"export": None}
    winner = summary[summary["shipped"]]
    members = winner.get("members", [winner])
    card = {
        "study": plan.study.name,
        "data": summary["data"],
        "members": [{"levels": member["levels"], "seed": member["seed"]} for member in members],
        "val": winner["metrics"],
        "held_out": winner["held_out"],
        "held_out_on": summary["held_out_on"],
        "thresholds": winner["thresholds"],
    }
    trials = [plan.trials[member["trial"]] for member in members]
    shipment = Shipment(trials, winner.get("weights", [1]), winner.get("iou"), card, plan.folder / "model")
    if not shipment.is_in_place(runner.work):
        runner.note("Exporting, and checking the bundle against its trial.")
        try:
            runner.call(export_bundle, shipment)
        except Exception as error:  # the conclusions hold without a bundle, and must not be lost with it
            return {"export": None, "export_error": describe(error)}
    return {"export": str(shipment.folder)}
