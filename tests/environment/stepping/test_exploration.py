"""The noise that a thread draws for its rollouts, and the visits that it remembers."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from tfrl.environment.rewards import Visits
from tfrl.environment.stepping.exploration import AdditiveNoise, EpsilonGreedy, NoiseSettings
from tfrl.spaces.actions import ActionSpec

pytestmark = pytest.mark.quick


def additive(width=2, random_decisions=0, **settings):
    actions, generator = ActionSpec(spaces.Box(-1, 1, (1,))), np.random.default_rng(0)
    return AdditiveNoise(actions, generator, NoiseSettings(**settings), width, random_decisions)


def test_noise_shrinks_with_each_episode_of_its_own_environment():
    noise = additive(decay=0.5)
    noise.count(np.array([[True, False], [True, False]]))
    ratio = noise.draw((1, 2), float)[0, :, 0] / additive().draw((1, 2), float)[0, :, 0]
    assert_allclose(ratio, [0.25, 1])


def test_drifting_noise_keeps_its_spread_and_most_of_its_last_value():
    before, after = additive(5000, reversion=0.2).draw((30, 5000), float)[-2:, :, 0]
    assert_allclose([after.std(), np.corrcoef(before, after)[0, 1]], [1, 0.8], atol=0.03)


def test_the_warm_up_spans_rollouts_and_a_resume():
    noise, resumed = (additive(random_decisions=3, reversion=0.2) for _ in range(2))
    assert noise.draw((2, 2), float)[:, 0, 1].tolist() == [1, 1]
    resumed.restore(noise.state())
    assert_array_equal(drawn := resumed.draw((2, 2), float), noise.draw((2, 2), float))
    assert drawn[:, 0, 1].tolist() == [1, 0]


def test_epsilon_follows_the_global_step_row_by_row():
    actions, generator = ActionSpec(spaces.Discrete(2)), np.random.default_rng(0)
    noise = EpsilonGreedy(actions, generator, lambda step: float(step < 125), 100, 10)
    explores = [noise.draw((2, 1), float).any(axis=(1, 2)).tolist() for _ in range(2)]
    assert explores == [[True, True], [True, False]]


def test_a_visit_is_first_once_in_an_episode_and_the_start_is_never_new():
    before, after = np.array([[0, 1, 0, 1, 5, 1], [1, 0, 1, 2, 1, 7]])[..., None]
    time = np.arange(6)[:, None]
    visits = Visits(lambda seen: seen["cell"], 1)
    is_first = visits.mark_first({"cell": before}, {"cell": after}, time != 5, time == 3)
    assert is_first[:, 0].tolist() == [True, False, False, True, True, False]
