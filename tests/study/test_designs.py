from itertools import combinations

import numpy as np
import pytest

from ablate.study.designs import Factorial, Ladder, LeaveOneOut, Screening


def effect(design, term, response, lost=()):
    blocks = design.blocks(term, [arm for arm in design.arms() if arm not in lost])
    return np.mean([sum(weight * response(arm) for arm, weight in block.items()) for block in blocks])


@pytest.mark.parametrize("kind", [Factorial, Ladder, LeaveOneOut, Screening])
@pytest.mark.parametrize("sizes", [(), (2,), (3, 2), (2, 2, 3, 2, 2, 2)])
def test_every_design_recovers_additive_effects(kind, sizes):
    design = kind(sizes, (True,) * len(sizes))
    planted = [np.random.default_rng(factor).normal(size=size) for factor, size in enumerate(sizes)]
    assert len(set(design.arms())) == len(design.arms()) == design.count()
    for term in design.terms():
        (factor, level), *others = term
        found = effect(design, term, lambda arm: sum(planted[f][at] for f, at in enumerate(arm)))
        assert found == pytest.approx(0 if others else planted[factor][level] - planted[factor][0], abs=1e-9)


def test_designs_differ_where_factors_interact():
    both = lambda arm: float(arm == (1, 1))  # noqa: E731
    first = {kind: effect(kind((2, 2), (True, True)), ((0, 1),), both) for kind in (Ladder, Factorial, LeaveOneOut)}
    assert first == {Ladder: 0, Factorial: 0.5, LeaveOneOut: 1}
    assert effect(Factorial((2, 2), (True, True)), ((0, 1), (1, 1)), both) == 1


@pytest.mark.parametrize(("factors", "runs"), [(3, 8), (4, 8), (5, 16), (8, 16), (9, 32), (11, 32), (16, 32), (17, 64)])
def test_a_screening_has_resolution_four(factors, runs):
    design = Screening((2,) * factors, (True,) * factors)
    columns = 2 * np.array(design.arms()).T - 1
    assert columns.shape == (factors, runs)
    for count in (1, 2, 3):
        assert all(columns[list(chosen)].prod(axis=0).sum() == 0 for chosen in combinations(range(factors), count))
    products = {pair: tuple(columns[list(pair)].prod(axis=0)) for pair in combinations(range(factors), 2)}
    groups = [[pair for pair in products if products[pair] == column] for column in set(products.values())]
    assert sorted(design.aliases()) == sorted(group for group in groups if len(group) > 1)


def test_a_screening_crosses_inference_factors_in_full_and_survives_a_lost_arm():
    design = Screening((2,) * 9 + (3,), (True,) * 8 + (False, False))
    assert (design.count(), len({arm[:8] for arm in design.arms()})) == (16 * 6, 16)
    lost = [arm for arm in design.arms() if arm[:8] == design.arms()[20][:8]]
    assert effect(design, ((2, 1),), lambda arm: 3 * arm[2] + 5 * arm[4] - arm[9], lost) == pytest.approx(3)


def test_a_level_that_always_fails_costs_a_screening_only_its_own_effect():
    design = Screening((2,) * 4, (True,) * 4)
    lost = [arm for arm in design.arms() if arm[3]]
    assert effect(design, ((0, 1),), lambda arm: 3 * arm[0] + arm[1], lost) == pytest.approx(3)
    assert design.blocks(((3, 1),), [arm for arm in design.arms() if arm not in lost]) == []
