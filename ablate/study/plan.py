"""A study's trials, all validated before anything starts, and what the store still lacks for them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..recipe import Precision
from ..store.store import Store
from ..store.trainings import TrainingFolder
from .designs import DESIGNS, Arm, Design, Factorial, Term, with_level
from .factors import Factor, level_text
from .schema import MAX_TRIALS
from .settings import Settings
from .splits import Splits
from .study import Study
from .support import LeftOut, without_unsupported
from .trials import Training, Trial, TrialMaker, Variant, describe_levels

RECORDS = "studies"


@dataclass(frozen=True)
class Plan:
    study: Study
    store: Store
    splits: Splits
    design: Design
    trials: list[Trial]  # every arm's first seed comes before any second seed
    inert: set[Term] = field(default_factory=set)  # levels that resolve to the very recipe of their baseline
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)  # `study` no longer has these levels

    @property
    def trainings(self) -> dict[Training, list[Trial]]:
        return by_training(self.trials)

    @property
    def folder(self) -> Path:
        """Of the study's summary, report and bundle."""
        return self.store.local_results / self.study.name

    def record(
        self, precision: Precision | None = None, others: Iterable[Trial] = (), journal: str = "", ended: bool = True
    ) -> None:
        """Keeps the splits, kept trainings and each training's origin for later plans, and the needs for `clean`.

        The study also needs `others`, and the trainings in a search's `journal`. Until a run has `ended`, it keeps the
        needs of earlier runs: it may have been started by mistake.
        """
        self.splits.record(self.store)
        trainings = self.trainings
        for training in trainings:
            if training.key != training.own_key:
                TrainingFolder(self.store, training.own_key).keep(training.key)
        keys = {training_label(trials): training.key for training, trials in trainings.items()}
        used, name = [*self.trials, *others], record_name(self.study.name)
        earlier = {} if ended else self.store.get(name) or {}
        needs = {
            "needed": {each.key for trial in used for each in (trial.training, trial.training.start) if each},
            "files": {file for trial in used for each in trial.stages.values() for file in vars(each).values()},
            "journals": {journal},
        }
        needs["needed"].update(earlier.get("trainings", {}).values())
        merged = {kind: sorted({*own, *earlier.get(kind, ())} - {""}) for kind, own in needs.items()}
        self.store.put(name, {"trainings": keys, "precision": precision} | merged)

    def reasons(self) -> dict[Training, str]:
        """Why each training that has to run must run."""
        last_keys = (self.store.get(record_name(self.study.name)) or {"trainings": {}})["trainings"]
        return {
            training: _reason(training, last_keys.get(training_label(trials)))
            for training, trials in self.trainings.items()
            if training.folder.ending() is None
        }


def last_precision(store: Store, study: str) -> Precision | None:
    """The default precision of the machines that last ran this study."""
    return (store.get(record_name(study)) or {}).get("precision")


def record_name(study: str) -> str:
    return f"{RECORDS}/{study}.json"


def by_training(trials: Iterable[Trial]) -> dict[Training, list[Trial]]:
    grouped: dict[Training, list[Trial]] = {}
    for trial in trials:
        grouped.setdefault(trial.training, []).append(trial)
    return grouped


def training_label(trials: list[Trial]) -> str:
    """Its trials' levels, without the factors that plainly do not touch a training."""
    names = [name for name in trials[0].levels if not name.startswith(("predict.", "suppress.", "track."))]
    levels = {name: "/".join(dict.fromkeys(level_text(t.levels.get(name)) for t in trials)) for name in names}
    return f"{describe_levels(levels)}, seed {trials[0].seed}"


def make_plan(maker: TrialMaker) -> Plan:
    study, left_out = without_unsupported(maker)
    factors, seeds = study.factors, study.file.seeds
    design = design_of(study)
    variants: dict[Arm, Variant] = {}

    def variant(arm: Arm) -> Variant:
        if arm not in variants:
            try:
                variants[arm] = maker.variant(settings_of(factors, arm))
            except InputError as error:
                where = f" (In the combination {describe_levels(levels_of(factors, arm))}.)" if any(arm) else ""
                raise InputError(f"{error}{where}") from None
        return variants[arm]

    arms = design.arms()
    trials = [maker.trial(variant(arm), seed, arm, levels_of(factors, arm)) for seed in seeds for arm in arms]

    def is_inert(factor: int, level: int) -> bool:
        try:
            return all(variant(arm) == variant(with_level(arm, factor, 0)) for arm in arms if arm[factor] == level)
        except InputError:  # outside the design, and the level is what makes it run
            return False

    inert: set[Term] = {term for term in design.terms() if len(term) == 1 and is_inert(*term[0])}
    notes = [each.note for each in left_out]
    notes += [
        f"{factors[factor].name}={level_text(factors[factor].levels[level].name)} is dead: other settings make it "
        "the same recipe as its baseline."
        for ((factor, level),) in sorted(inert)
    ]
    if "train.lr" in study.base and any(f.keys >= {"train.optimizer"} and "train.lr" not in f.keys for f in factors):
        notes.append("Every optimizer gets the same train.lr. Remove it from `base`, and each gets one that suits it.")
    weights = study.file.ensemble and study.file.ensemble.weights
    if weights and len(weights) != len(arms):
        cause = f"there are {len(weights)} weights for {len(arms)} recipes. Give one each, or none to have them fitted."
        raise study.document.error(("ensemble", "weights"), cause)
    return Plan(study, maker.store, maker.splits, design, trials, inert, maker.splits.notes + notes, left_out)


def design_of(study: Study) -> Design:
    """Checks the study's shape, which needs no data."""
    factors = study.factors
    if study.file.skip_unsupported and study.file.design == "search":
        raise study.document.error(("skip_unsupported",), "a search cannot leave levels out. Remove them yourself.")
    varied = () if study.file.design == "search" else factors
    kind = DESIGNS.get(study.file.design, Factorial)
    design = kind(tuple(len(factor.levels) for factor in varied), tuple(factor.changes_training for factor in varied))
    count = design.count() * len(study.file.seeds)
    if count > MAX_TRIALS:
        cause = f"{count:,} trials are past the limit of {MAX_TRIALS:,}. Use fewer levels, or `design: screening`."
        raise study.document.error(("factors",), cause)
    if study.file.design != "ladder":  # where a later step may well replace an earlier one
        for first, second in combinations(factors, 2):
            for key in sorted(first.keys & second.keys) if first.meets(second) else ():
                raise InputError(
                    f'{second.place}: the factors "{first.name}" and "{second.name}" both set {key}, so one would '
                    "hide the other. Join them into one factor with named levels."
                )
    return design


def settings_of(factors: tuple[Factor, ...], arm: Arm) -> Settings:
    """Baselines first, so that in a ladder a step not yet taken does not undo one that has been."""
    chosen = sorted(zip(factors, arm, strict=True), key=lambda pair: pair[1] > 0)
    return {key: setting for factor, level in chosen for key, setting in factor.levels[level].settings.items()}


def levels_of(factors: tuple[Factor, ...], arm: Arm) -> dict[str, Any]:
    return {factor.name: factor.levels[level].name for factor, level in zip(factors, arm, strict=True)}


def _reason(training: Training, last_key: str | None) -> str:
    folder = training.folder
    if failure := folder.failure():
        return f"failed last time: {failure.cause}"
    if curve := folder.progress().curve:
        return f"interrupted after epoch {curve[-1]['step']:.0f}"
    earlier = folder.stand_in(any_code=True)
    if earlier == folder and last_key:
        earlier = TrainingFolder(folder.store, last_key)
    old, new = earlier.manifest(), training.manifest
    if earlier == folder or old is None:
        return "new"
    changes = [f"{key}: {before} -> {after}" for key, before, after in _changed(old["settings"], new["settings"])]
    changes += ["the trainer changed"] * (old["trainer"] != new["trainer"])
    changes += ["the training images or labels changed"] * (old["data"] != new["data"])
    if not changes:
        modules = ", ".join(module for module, _, _ in _changed(old["code"], new["code"]))
        return f"code changed in {modules}; if that is harmless, --keep-trainings reuses the stored training"
    return "; ".join(changes)


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(key, old.get(key), new.get(key)) for key in sorted(old | new) if old.get(key) != new.get(key)]
