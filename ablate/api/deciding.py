"""Puts a challenger through the gate, and records what came of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..analysis.gate import Rules, Ruling, judge
from ..boxes.detections import DetectionSet
from ..data.classes import among, class_table
from ..data.dataset import Dataset
from ..data.gathering import Known
from ..data.ledger import HELD_OUT
from ..deploy.apart import detect, detect_with
from ..deploy.bundle import Bundle
from ..records.entries import safe_name
from ..records.lineage import CODE, Lineage, write_lineage
from ..records.packaging import save_model
from ..records.registry import BUNDLE, LINEAGE, Candidate, Decision, Registry, Version
from ..store.keys import digest
from ..store.store import Store
from ..study.plan import Plan
from .publishing import upload
from .shipping import shipment_of


@dataclass(frozen=True)
class Champion:
    version: Version
    lineage: Lineage
    known: Known

    @classmethod
    def of(cls, registry: Registry, version: Version) -> "Champion":
        lineage = Lineage.read(registry.fetch(version, LINEAGE))
        return cls(version, lineage, lineage.known())


@dataclass(frozen=True)
class Challenger:
    """What a finished study exported."""

    plan: Plan
    summary: dict[str, Any]
    known: Known
    key: str  # by which a later run knows that this has been tried
    max_latency_ms: float | None  # the limit that it will hand on

    @property
    def bundle(self) -> Path:
        return self.plan.folder / "model"

    @property
    def latency_ms(self) -> float:
        """The bundle's own; but the trials' where only they could use the GPU, and so were chosen by another clock."""
        served, winner = Bundle.read(self.bundle).card["latency"], self.summary[self.summary["shipped"]]
        devices = {trial["latency_device"] for trial in self.summary["trials"]} - {None}
        return served["ms"] if devices <= {served["device"]} else winner["latency_ms"] or served["ms"]

    @property
    def candidates(self) -> int:
        return len({trial["training"] for trial in self.summary["trials"] if trial["status"] == "ok"})

    @contextmanager
    def packaged(self, replaced: Bundle | None = None) -> Iterator[Candidate]:
        with TemporaryDirectory(prefix="ablate-model-") as scratch:
            lineage, model = Path(scratch, LINEAGE), Path(scratch, "model")
            members = shipment_of(self.plan, self.summary).trials
            write_lineage(lineage, self.plan, members, self.known, self.max_latency_ms)
            bundle, own = self.bundle, Bundle.read(self.bundle)
            if replaced and (track := replaced.track) and not own.track:  # the tuned tracker stays
                if track.min_score == replaced.card["thresholds"].get("f1"):  # it was `auto`
                    track = track.but(min_score=own.card["thresholds"]["f1"])
                own.but(track=track).write(bundle := shutil.copytree(bundle, Path(scratch, "tracking", bundle.name)))
            save_model(model, bundle, lineage)
            yield Candidate(model, self.key, own.key)


@dataclass(frozen=True)
class Result:
    """What `ablate retrain --json` and `ablate rollback --json` print."""

    name: str
    outcome: str
    reason: str
    champion: int | None = None  # the version, afterwards
    previous: int | None = None  # and before
    changes: dict[str, dict[str, int]] = field(default_factory=dict)
    gate: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    report: str | None = None
    busy: bool = False
    failed: bool = False


@contextmanager
def deciding(store: Store, registry: Registry, experiment: str) -> Iterator[None]:
    """Whoever may move the alias holds this."""
    with store.lock(f"models/{digest(registry.name)}/decision"):
        registry.close_open_decisions(experiment)
        yield


def contest(registry: Registry, champion: Champion, challenger: Challenger, held_out: Dataset, rules: Rules) -> Ruling:
    """Both run as the bundles that would be served."""
    ledgers = champion.known.ledger, challenger.known.ledger
    return judge(
        held_out.with_boxes(challenger.plan.study.file.score_boxes),
        _boxes_of(registry.fetch(champion.version, BUNDLE), held_out, champion.lineage.folder / CODE),
        _boxes_of(challenger.bundle, held_out),
        rules,
        latency_ms=challenger.latency_ms,
        earlier=champion.known.ledger.marks(held_out, *HELD_OUT),
        known_classes=among(held_out.classes, [category.name for category in champion.known.classes]),
        trained_cameras={entry.camera for ledger in ledgers for entry in ledger.among("train") if entry.labels},
    )


def gate_of(ruling: Ruling, rules: Rules, challenger: Challenger) -> dict[str, Any]:
    figures = {name: part for name, part in asdict(ruling).items() if name not in ("promote", "reason")}
    limits = {"margin": rules.allowed_drop, "max_latency_ms": rules.max_latency_ms, "latency_ms": challenger.latency_ms}
    unchecked = [camera.name for camera in ruling.cameras if camera.verdict == "unchecked"]
    return {"metric": rules.metric, **limits, **figures, "unchecked": unchecked}


def carry_out(registry: Registry, champion: Champion, challenger: Challenger, result: Result, *attached: Path) -> int:
    """Promotes or refuses, as `result` says, and returns the version that is champion afterwards."""
    experiment, folder = champion.lineage.about.experiment, challenger.plan.folder
    decision = decision_of(result, folder, *attached)
    upload(challenger.plan, list(decision.files))
    if result.outcome == "promoted":
        with challenger.packaged(Bundle.read(registry.fetch(champion.version, BUNDLE))) as model:
            return registry.promote(model, champion.version, decision, experiment)
    registry.refuse(challenger.key, champion.version, decision, experiment)
    return champion.version.number


def decision_of(result: Result, folder: Path, *attached: Path) -> Decision:
    """Writes its report into `folder`."""
    from ..report.decision import write_decision

    shown = {
        name: part for name, part in asdict(result).items() if name not in ("champion", "report", "busy", "failed")
    }
    gate = result.gate or {"cameras": []}
    rows = {f"camera/{row['name']}": row for row in gate["cameras"]} | {"overall": gate.get("overall")}
    metrics = {
        safe_name(f"{place}/{figure}"): row[figure]
        for place, row in rows.items()
        for figure in ("champion", "challenger", "delta", "low", "high")
        if row and row[figure] is not None
    }
    files = [*write_decision(shown, folder), *attached]
    return Decision(result.outcome, result.reason, metrics, files)


def _boxes_of(folder: Path, data: Dataset, code: Path | None = None) -> DetectionSet:
    """`code` holds the user's modules as they were when this bundle was made."""
    bundle = Bundle.read(folder)
    apart = code if code and code.is_dir() and any(member.plugins for member in bundle.members) else None
    found = detect_with(apart, folder, data) if apart else detect(folder, data)
    labels = class_table(bundle.classes, data.classes)[found.flat.labels]
    return DetectionSet(found.flat.but(labels=labels), found.offsets).where(labels >= 0)
