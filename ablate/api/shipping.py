"""A study's last steps: more candidates for the ensemble, and the export of what its summary says should ship."""

from pathlib import Path
from typing import Any

from ..analysis.baselines import Baseline
from ..analysis.outcomes import read_outcomes
from ..analysis.variants import augmentations, latency_limit, varied
from ..deploy.bundle import Bundle
from ..engine.augmenting import predict_augmentations
from ..engine.baselines import baseline_detections
from ..engine.exporting import Shipment, export
from ..engine.runner import Runner
from ..privacy import describe
from ..records.location import tracking_uri
from ..study.plan import Plan
from ..study.shipping_settings import Export
from .prediction import locate_model


def baselines_of(plan: Plan) -> dict[str, Baseline]:
    uri = tracking_uri(plan.store.local_results, plan.study.file.mlflow.uri, plan.study.folder)
    return baseline_detections(plan, lambda model: locate_model(model, tracking_uri=uri))


def prepare_variants(runner: Runner, plan: Plan) -> None:
    """Call once the trials are scored and timed. The conclusions hold without it, so an error becomes a note."""
    planned = augmentations(read_outcomes(plan.trials), plan.study.file)
    runner.served += [each.trial for each in planned]
    if wanted := [each for each in planned if not each.result()]:
        runner.note("Trying the best trainings mirrored and at other sizes, for the ensemble.")
        try:
            runner.call(predict_augmentations, wanted)
        except Exception as error:
            plan.notes.append(f"Some candidates for the ensemble could not be made. {describe(error)}")


def ship(runner: Runner, plan: Plan, summary: dict[str, Any]) -> dict[str, Any]:
    """The summary's `export` and `bundle`, or its `export_error`."""
    if plan.study.file.export is None or summary["best"] is None:
        return {"export": None}
    shipment = shipment_of(plan, summary)
    if not shipment.has_models:
        runner.note("Nothing is exported: the winner's trainer leaves detections, and no model.")
        return {"export": None}
    try:
        bundle = export(runner, shipment)
    except Exception as error:  # the conclusions hold without a bundle, and must not be lost with it
        return {"export": None, "export_error": describe(error)}
    notes = summary["notes"] + over_budget(bundle, plan)
    return {"export": str(shipment.folder), "bundle": describe_bundle(bundle), "notes": notes}


def shipment_of(plan: Plan, summary: dict[str, Any], folder: Path | None = None) -> Shipment:
    """Of a summary it reads the winners alone."""
    winner, splits = summary[summary["shipped"]], plan.splits
    members = winner.get("members", [winner])
    trials = [varied(plan.trials[member["trial"]], member["changes"]) for member in members]
    parts = {"train": splits.trained[trials[0].training.variant.data], **splits.scored}
    card = {
        "study": plan.study.name,
        "data": {
            "sources": [Path(source.path).name for source in plan.study.file.data],
            "classes": [category.name for category in splits.whole.classes],
            "images": {name: len(part) for name, part in parts.items()},
            "objects": {name: len(part.objects.flat) for name, part in parts.items()},
        },
        "members": [
            {name: member[name] for name in ("levels", "seed", "changes")} | {"training": trial.training.key}
            for member, trial in zip(members, trials, strict=True)
        ],
        "val": winner["metrics"],
        "held_out": winner["held_out"],
        "held_out_on": summary["held_out_on"],
        "thresholds": trials[0].thresholds() if trials[0].tracker() else winner["thresholds"],  # the detector's own
    }
    weights, curves = winner.get("weights", [1]), winner.get("calibrations")
    settings = plan.study.file.export or Export()
    return Shipment(trials, weights, winner.get("iou"), card, folder or plan.folder / "model", curves, settings)


def over_budget(bundle: Bundle, plan: Plan) -> list[str]:
    """The choice rests on the trainers' latencies, and ONNX Runtime may be slower."""
    limit, speed = latency_limit(plan.study.file), bundle.card["latency"]
    if limit is None or speed["ms"] <= limit:
        return []
    measured = "{ms:.1f} ms per image ({provider}, {device})".format(**speed)
    return [f"The bundle takes {measured}, past the limit of {limit:g} ms. Export again with a lower --max-latency-ms."]


def describe_bundle(bundle: Bundle) -> dict[str, Any]:
    return {"precision": bundle.precision, "count_threshold": bundle.count_threshold, "checks": bundle.checks}
