"""What MLflow is told of a study and of each trial."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from ..analysis.outcomes import Outcome
from ..metrics.catalog import METRICS
from ..store.keys import digest
from ..store.trainings import Curve
from ..study.factors import level_text
from ..study.plan import Plan
from ..study.settings import flatten
from ..study.trials import Trial

IDENTITY, STATE, STUDY, SUPERSEDED = "ablate.identity", "ablate.state", "ablate.study", "ablate.superseded"
TRIAL = "ablate.training"  # the tag that only the runs of trials have
EFFECT = "effect/"
VERSION = version("ablate")  # once, as each look-up takes milliseconds
MAX_RUN_NAME = 250  # the width of MLflow's column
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


def trial_entry(trial: Trial, outcome: Outcome | None, effects: Sequence[dict[str, Any]] = ()) -> Entry:
    """`outcome` is None while the trial runs. `effects` are the summary's."""
    training = trial.training
    settings = flatten(trial.recipe) | {"seed": trial.seed, "trainer": training.variant.trainer}
    params = {name: value for name, value in settings.items() if value is not None}  # None: irrelevant to this recipe
    params |= {factor_param(name): level for name, level in trial.levels.items()}
    dead = [e["factor"] for e in effects if e["verdict"] == "dead" and trial.levels[e["factor"]] == e["level"]]
    tags = {
        "status": outcome.status if outcome else "running",
        "dead_factors": ", ".join(dead),
        TRIAL: training.key,
        "ablate.data": training.variant.data,
        "ablate.code": digest(training.manifest["code"]),
        "ablate.version": VERSION,
    }
    metrics: dict[str, float | None] = {}
    if outcome:
        tags |= {"cause": outcome.cause, "latency_device": outcome.latency_device or ""}
        metrics = {**outcome.metrics, "train_seconds": outcome.train_seconds, "latency_ms": outcome.latency_ms}
    return Entry(
        trial_identity(trial),
        trial.label if len(trial.label) <= MAX_RUN_NAME else f"...{trial.label[3 - MAX_RUN_NAME :]}",
        RUN_STATUS[outcome.status] if outcome else "RUNNING",
        {safe_name(name): level_text(value) for name, value in params.items()},
        tags,
        _numbers(metrics),
        [_curve_row(row) for row in training.folder.progress().curve],
    )


def study_entry(plan: Plan, status: str, summary: dict[str, Any] | None = None) -> Entry:
    """A study's file may change from run to run, so its settings are tags: MLflow's params cannot change."""
    file = plan.study.file
    tags = {"design": file.design, "metric": file.metric, "ablate.version": VERSION}
    metrics: dict[str, float | None] = {}
    for winner in ("best", "ensemble") if summary else ():
        figures = (summary or {})[winner] or {}
        metrics[f"{winner}/{file.metric}"] = figures.get("metrics", {}).get(file.metric)
        metrics[f"{winner}/held_out_{file.metric}"] = (figures.get("held_out") or {}).get(file.metric)
    for effect in (summary or {}).get("effects", ()):
        name = f"{EFFECT}{effect['factor']}/{level_text(effect['level'])}"
        tags[safe_name(name)] = effect["verdict"]
        metrics |= {name: effect["delta"], f"{name}/low": effect["low"], f"{name}/high": effect["high"]}
    if summary:  # so that the report is attached again whenever it has changed
        tags["ablate.summary"] = digest({name: part for name, part in summary.items() if name != "trainings"})
    return Entry(f"study {file.name}", file.name, status, tags=tags, metrics=_numbers(metrics))


def factor_param(factor: str) -> str:
    """The prefix sorts before the recipe's keys, and MLflow's compare view plots the first params that differ."""
    return safe_name(f"factor.{factor}")


def safe_name(name: str) -> str:
    """MLflow allows few characters, and no name that path normalisation would change."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:240].split("/")
    return "/".join(part if part.strip(".") and not part.startswith("..") else "_" for part in parts)


def _curve_row(row: dict[str, float]) -> dict[str, float]:
    """MLflow's table shows a metric's last step, so a trainer's own `ap` would hide the trial's."""
    # Its compare view starts with the first metric that a run was given.
    names = sorted(row, key=lambda name: not name.startswith("curve_"))
    return _numbers({f"train_{name}" if name in METRICS else name: row[name] for name in names})


def _numbers(values: dict[str, float | None]) -> dict[str, float]:
    return {safe_name(name): float(value) for name, value in values.items() if value is not None}
