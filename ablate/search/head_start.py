"""What a search can learn before it trains: a screening's findings, and trainings that the store already holds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ..errors import InputError
from ..metrics.catalog import metric_named
from ..store.store import Store
from ..store.trainings import TrainingFolder, key_of
from ..study.factors import Factor
from ..study.study import Study
from .space import Point, build_point, contains, every_point, value_at

GUESSES = 16  # per stored training, where its resolved settings do not show a factor's level


def apply_findings(study: Study, store: Store, name: str) -> tuple[tuple[Factor, ...], Point]:
    """The factors without the levels that study `name` found worse; and the point made of its best levels."""
    summary = store.results.get(saved := f"{name}/summary.json")
    if summary is None:
        cause = f"{store.results.address}/{saved} does not exist. Run the study {name} first."
        raise study.document.error(("search", "start_from"), cause)
    sign = 1 if metric_named(summary["metric"]).higher_is_better else -1
    factors: dict[str, Factor] = {}
    favourites = {}
    for factor in study.factors:
        left = {other: [level.name for level in factors[other].levels] for other in factor.when if other in factors}
        when = {other: [name for name in names if name in left.get(other, ())] for other, names in factor.when.items()}
        if not all(when.values()):
            continue  # it applies only at levels that were dropped
        names = [] if factor.span else [level.name for level in factor.levels]
        found = [e for e in summary["effects"] if e["factor"] == factor.name and e["level"] in names and e["delta"]]
        beaten = [e["level"] for e in found if e["verdict"] == "worse"]
        beaten += [e["baseline"] for e in found if e["verdict"] == "better"]
        kept = tuple(level for level in factor.levels if level.name not in beaten)
        factors[factor.name] = replace(factor, levels=kept or factor.levels, when=when)
        if found:
            best = max(found, key=lambda effect: sign * effect["delta"])
            favourites[factor.name] = best["level"] if sign * best["delta"] > 0 else best["baseline"]
    if not favourites:
        raise InputError(f"{study.document.place('search')}: the study {name} measured none of this search's factors.")

    def choose(factor: Factor) -> Any:
        names = [level.name for level in factor.levels]
        if factor.name in favourites and favourites[factor.name] in names:
            return favourites[factor.name]
        return value_at(factor, 0.5) if factor.span else names[0]

    return tuple(factors.values()), build_point(
        [factor for factor in factors.values() if factor.changes_training], choose
    )


def stored_points(factors: Sequence[Factor], store: Store, seed: int) -> Iterator[Point]:
    """Points that finished trainings may lie at. Only the training's key can confirm one."""
    for ending in (name for name in store.names("trainings") if name.endswith("/ending.json")):
        manifest = TrainingFolder(store, key_of(ending)).manifest()
        if manifest is None or manifest["seed"] != seed:
            continue
        settings = manifest["settings"]
        narrowed = [_narrowed(factor, settings) for factor in factors]
        yield from (point for point in islice(every_point(narrowed, {}), GUESSES) if contains(factors, point))


def _narrowed(factor: Factor, settings: dict[str, Any]) -> Factor:
    """The factor with just the levels that agree with these resolved settings, or with all if none does."""
    if factor.span:
        value = settings.get(factor.span.key or factor.name)
        return replace(factor, span=None, levels=(replace(factor.levels[0], name=value),))
    agreeing = tuple(
        level
        for level in factor.levels
        if all(settings.get(key) == given.value for key, given in level.settings.items())
    )
    return replace(factor, levels=agreeing or factor.levels)
