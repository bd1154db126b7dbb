"""What MLflow is told of a study and of each trial."""

import re
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from ..analysis.outcomes import Outcome
from ..store.keys import digest
from ..store.trainings import Curve
from ..study.plan import Plan
from ..study.settings import flatten
from ..study.factors import level_text
from ..study.trials import Trial

RUN_STATUS = {"ok": "FINISHED", "stopped": "KILLED", "failed": "FAILED", "diverged": "FAILED", "collapsed": "FAILED"}


@dataclass(frozen=True)
class Entry:
    """The state that one run should be in."""

    identity: str
    name: str
    status: str
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    curve: Curve = field(default_factory=list)

    @property
    def state(self) -> str:
        return digest(self.name, self.status, self.tags, self.metrics, self.curve)


def trial_identity(trial: Trial) -> str:
    return digest(trial.stages["val"].metrics, trial.levels, trial.seed)


def trial_entry(trial: Trial, outcome: Outcome | None) -> Entry:
    """`outcome` is None while the trial runs."""
    training = trial.training
    settings = flatten(trial.recipe) | {"seed": trial.seed, "trainer": training.variant.trainer}
    params = settings | {f"factor.{name}": level for name, level in trial.levels.items()}
    tags = {
        "status": outcome.status if outcome else "running",
        "ablate.training": training.key,
        "ablate.data": training.variant.data,
        "ablate.code": digest(training.manifest["code"]),
        "ablate.version": version("ablate"),
    }
    metrics: dict[str, float | None] = {}
    if outcome:
        tags |= {"cause": outcome.cause, "latency_device": outcome.latency_device or ""}
        metrics = {**outcome.metrics, "train_seconds": outcome.train_seconds, "latency_ms": outcome.latency_ms}
    return Entry(
        trial_identity(trial),
        trial.label,
        RUN_STATUS[outcome.status] if outcome else "RUNNING",
        {safe_name(name): level_text(value) for name, value in params.items()},
        tags,
        _numbers(metrics),
        [_numbers(dict(row)) for row in training.folder.progress().curve],
    )


def study_entry(plan: Plan, status: str, summary: dict[str, Any] | None = None) -> Entry:
    """A study's file may change from run to run, so its settings are tags: MLflow's params cannot change."""
    file = plan.study.file
    tags = {"design": file.design, "metric": file.metric, "ablate.version": version("ablate")}
    metrics: dict[str, float | None] = {}
    for winner in ("best", "ensemble") if summary else ():
        figures = (summary or {})[winner] or {}
        metrics[f"{winner}/{file.metric}"] = figures.get("metrics", {}).get(file.metric)
        metrics[f"{winner}/held_out_{file.metric}"] = (figures.get("held_out") or {}).get(file.metric)
    for effect in (summary or {}).get("effects", ()):
        name = f"effect/{effect['factor']}/{level_text(effect['level'])}"
        tags[safe_name(name)] = effect["verdict"]
        metrics[name] = effect["delta"]
    return Entry(f"study {file.name}", file.name, status, tags=tags, metrics=_numbers(metrics))


def safe_name(name: str) -> str:
    """MLflow allows few characters, and no name that path normalisation would change."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:240].split("/")
    return "/".join(part if part.strip(".") and not part.startswith("..") else "_" for part in parts)


def _numbers(values: dict[str, float | None]) -> dict[str, float]:
    return {safe_name(name): float(value) for name, value in values.items() if value is not None}
