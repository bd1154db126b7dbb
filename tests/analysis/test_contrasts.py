import numpy as np
import pytest

from ablate.analysis.contrasts import Observation, Observations


def pooled(*trainings):
    seen = [
        Observation((arm,), seed, str(arm), value, np.zeros(4), str(value))
        for arm, values in enumerate(trainings)
        for seed, value in enumerate(values)
    ]
    noise = Observations(seen, np.arange(5)).pooled
    return noise.variance, noise.freedom


def test_a_method_with_no_randomness_does_not_shrink_the_noise_of_the_others():
    assert pooled([0.4, 0.5, 0.6], [0.2, 0.2, 0.2]) == pytest.approx((0.01, 2))
    assert pooled([0.5, 0.5, 0.5], [0.25, 0.25, 0.25]) == (0, 4)
