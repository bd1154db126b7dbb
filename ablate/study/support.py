"""`skip_unsupported`: leaves out the trainers that refuse the data, where they would refuse the whole study."""

from dataclasses import dataclass, replace
from typing import Any

from ..errors import InputError, SettingError
from .factors import Factor, Level, level_text
from .study import Study
from .trials import RefusedError, TrialMaker


@dataclass(frozen=True)
class LeftOut:
    factor: str
    level: Any
    reason: str

    @property
    def note(self) -> str:
        return f"{self.factor}={level_text(self.level)} is left out. {self.reason}"


def without_unsupported(maker: TrialMaker) -> tuple[Study, list[LeftOut]]:
    """Each level that names a trainer is tried on top of `base` alone. The first that is left is the baseline."""
    study = maker.study
    if not study.file.skip_unsupported:
        return study, []
    factors, left_out = [], []
    for factor in study.factors:
        tried = [(level, _refusal(maker, factor, level)) for level in factor.levels]
        refusals = [refusal for _, refusal in tried if refusal]
        if len(refusals) == len(tried):
            notes = " ".join(refusal.note for refusal in refusals)
            raise InputError(f'{factor.place}: no level of "{factor.name}" can run on this data. {notes}')
        factors.append(replace(factor, levels=tuple(level for level, refusal in tried if not refusal)))
        left_out += refusals
    return replace(study, factors=tuple(factors)), left_out


def _refusal(maker: TrialMaker, factor: Factor, level: Level) -> LeftOut | None:
    try:
        if "trainer" in level.settings:
            maker.variant(level.settings)
    except RefusedError as error:
        cause = error.__cause__
        if isinstance(cause, SettingError) and cause.key not in level.settings.keys() - {"trainer"}:  # or it is a typo
            return LeftOut(factor.name, level.name, str(cause))
    except InputError:
        pass  # such as an unknown key, which the plan reports with its whole combination
    return None
