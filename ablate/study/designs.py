"""Which combinations of levels a study runs, and how each effect is read from them."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from operator import xor

import numpy as np

Arm = tuple[int, ...]  # a level index per factor
Term = tuple[tuple[int, int], ...]  # (factor, level) pairs: one for a main effect, two for an interaction
Block = dict[Arm, float]  # coefficients that sum to 0; an effect is the mean of its blocks


@dataclass(frozen=True)
class Design(ABC):
    sizes: tuple[int, ...]  # levels of each factor
    trains: tuple[bool, ...]  # whether each factor changes the training

    @abstractmethod
    def count(self) -> int:
        """The number of arms, without listing them."""

    @abstractmethod
    def arms(self) -> list[Arm]: ...

    @abstractmethod
    def blocks(self, term: Term, alive: Collection[Arm]) -> list[Block]:
        """The comparisons that measure a term, among the arms that have a result."""

    def terms(self) -> list[Term]:
        return [((factor, level),) for factor, size in enumerate(self.sizes) for level in range(1, size)]

    def aliases(self) -> list[list[tuple[int, int]]]:
        """Groups of factor pairs whose interactions cannot be told apart."""
        return []


def with_level(arm: Arm, factor: int, level: int) -> Arm:
    return (*arm[:factor], level, *arm[factor + 1 :])


def _differences(term: Term, bases: Iterator[Arm], alive: Collection[Arm]) -> list[Block]:
    """From each base arm, the change on applying the term: for two factors, the difference of differences."""
    blocks = []
    for base in bases:
        block = {base: 1.0}
        for factor, level in term:
            block = {
                with_level(arm, factor, to): sign * weight
                for arm, weight in block.items()
                for to, sign in ((level, 1), (0, -1))
            }
        if all(arm in alive for arm in block):
            blocks.append(block)
    return blocks


class Factorial(Design):
    """Every combination. An effect is averaged over the other factors' levels."""

    def count(self) -> int:
        return math.prod(self.sizes)

    def arms(self) -> list[Arm]:
        return list(product(*map(range, self.sizes)))

    def terms(self) -> list[Term]:
        mains = super().terms()
        return mains + [first + second for first, second in combinations(mains, 2) if first[0][0] != second[0][0]]

    def blocks(self, term: Term, alive: Collection[Arm]) -> list[Block]:
        return _differences(term, (arm for arm in alive if not any(arm[factor] for factor, _ in term)), alive)


class _OneAtATime(Design):
    @abstractmethod
    def context(self, factor: int) -> Arm:
        """The other factors' levels while this one is varied."""

    def count(self) -> int:
        return 1 + sum(size - 1 for size in self.sizes)

    def arms(self) -> list[Arm]:
        varied = (with_level(self.context(f), f, level) for f, size in enumerate(self.sizes) for level in range(size))
        return list(dict.fromkeys(varied)) or [()]

    def blocks(self, term: Term, alive: Collection[Arm]) -> list[Block]:
        return _differences(term, iter([self.context(term[0][0])]), alive)


class Ladder(_OneAtATime):
    """Each factor in turn, on top of the last levels of those before it."""

    def context(self, factor: int) -> Arm:
        return tuple(size - 1 if other < factor else 0 for other, size in enumerate(self.sizes))


class LeaveOneOut(_OneAtATime):
    """Each factor in turn, with all the others at their last levels."""

    def context(self, factor: int) -> Arm:
        return tuple(size - 1 for size in self.sizes)


class Screening(Factorial):
    """A resolution-IV fraction of the two-level training factors, crossed in full with the inference-only ones.

    Each fractioned factor is the parity of an odd number of base columns. Three odd words never cancel, so no main
    effect is aliased with an interaction of two.
    """

    def _words(self) -> dict[int, int]:
        """For each fractioned factor, its base columns as a bit mask."""
        fractioned = [factor for factor, trains in enumerate(self.trains) if trains and self.sizes[factor] == 2]
        columns = min(len(fractioned), (2 * len(fractioned) - 1).bit_length())
        odd = [word for word in range(1 << columns) if word.bit_count() % 2]
        return dict(
            zip(fractioned, sorted(odd, key=lambda word: (word.bit_count() > 1, -word.bit_count())), strict=False)
        )

    def _runs(self) -> int:
        return 1 << max(self._words().values(), default=0).bit_length()

    def count(self) -> int:
        words = self._words()
        return self._runs() * math.prod(size for factor, size in enumerate(self.sizes) if factor not in words)

    def arms(self) -> list[Arm]:
        words = self._words()
        arms: list[Arm] = []
        for run in range(self._runs()):
            choices: list[Sequence[int]] = [
                [(run & words[factor]).bit_count() % 2] if factor in words else range(size)
                for factor, size in enumerate(self.sizes)
            ]
            arms += product(*choices)
        return arms

    def terms(self) -> list[Term]:
        return Design.terms(self)

    def blocks(self, term: Term, alive: Collection[Arm]) -> list[Block]:
        """By least squares, which is mean(high) - mean(low) while no arm is lost."""
        if term[0][0] not in self._words():
            return super().blocks(term, alive)
        terms = self.terms()
        arms = list(alive)
        matrix = np.array([[1.0, *(arm[factor] == level for ((factor, level),) in terms)] for arm in arms])
        row = 1 + terms.index(term)
        coefficients = np.linalg.pinv(matrix)[row] if arms else None
        if coefficients is None or not np.allclose(coefficients @ matrix, np.eye(1 + len(terms))[row]):
            return []  # the arms that are left cannot tell this factor from the others
        return [dict(zip(arms, coefficients.tolist(), strict=True))]

    def aliases(self) -> list[list[tuple[int, int]]]:
        words = self._words()
        groups = defaultdict(list)
        for pair in combinations(words, 2):
            groups[reduce(xor, (words[factor] for factor in pair))].append(pair)
        return [pairs for pairs in groups.values() if len(pairs) > 1]


DESIGNS: dict[str, type[Design]] = {
    "factorial": Factorial,
    "ladder": Ladder,
    "leave_one_out": LeaveOneOut,
    "screening": Screening,
}
