"""Priorities, importance weights, and the tree that draws by them."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.experience.stores import add, held_ids, rng, store_of
from tfrl.config.replay import ReplayConfig
from tfrl.experience.replay.priorities import (
    MIN_PRIORITY,
    SumTree,
    importance_weights,
    measured_size,
    priorities_of,
)

pytestmark = pytest.mark.quick


def test_the_worked_priorities():
    store = store_of(replay_priority_exponent=0.5, replay_importance_exponent=1)
    add(store, [1, 4, 16])
    drawn = store.draw(20_000, 1, rng())
    ids = drawn.ids[0]
    assert_allclose(np.bincount(ids) / len(ids), np.array([1, 2, 4]) / 7, atol=0.01)
    weights = importance_weights(drawn.mass, store.config, progress=0)
    assert_allclose(weights[0], np.array([1, 0.5, 0.25])[ids])


def test_beta_rises_to_one_above_a_floor_and_even_draws_weigh_one():
    probability, config = np.array([0.01, 0.16, 0]), ReplayConfig(replay_importance_exponent=0.5)
    assert_allclose(importance_weights(probability, config, 0), [1, 1 / 4, 1])
    assert_allclose(importance_weights(probability, config, 0.5), [1, 1 / 8, 1])
    assert_allclose(importance_weights(probability, config, 1.2), [1, 1 / 16, 1])
    floored = dataclasses.replace(config, replay_importance_floor=0.1)
    assert_allclose(importance_weights(probability, floored, 1), [1, 0.1, 1])


@pytest.mark.parametrize(
    ("source", "size"), [("value_error", 3), ("reward", 2), ("curiosity", 0.5)]
)
def test_priority_sources(source, size):
    measured = measured_size(source, *np.array([[-2.0], [-3], [0.5]]))
    assert priorities_of(source, measured) == size + MIN_PRIORITY


def test_frequencies_follow_the_probabilities():
    store, priorities = store_of(replay_buffer_size=3000), rng(1).exponential(size=(200, 10)) ** 2
    priorities[::7] = 0
    for each in priorities:
        add(store, each)
    expected = priorities.ravel() ** 0.6
    expected *= 400_000 / expected.sum()
    counts = np.bincount(store.draw(400_000, 1, rng()).ids[0], minlength=2000)
    assert not counts[expected == 0].any()
    often = expected > 5
    chi_square = ((counts - expected)[often] ** 2 / expected[often]).sum()
    assert abs(chi_square - often.sum()) < 4 * np.sqrt(2 * often.sum())


@pytest.mark.parametrize("size", [1, 32, 33, 1025, 40_000])
def test_the_tree_never_lands_on_an_empty_leaf(size):
    tree, places = SumTree(size), np.unique(rng().integers(size, size=5))
    tree[np.arange(size)] = 1e9
    assert tree.total
    tree[np.arange(size)] = 0
    tree[places] = 10.0 ** rng().integers(-20, 3, len(places))
    assert set(tree.find(np.linspace(0, 1, 101))) <= set(places)
    assert_allclose(tree.total, tree[places].sum(), 1e-6)


@pytest.mark.parametrize("bad", [np.nan, -1, np.inf])
def test_a_bad_priority_is_refused_and_changes_nothing(bad):
    store = store_of(replay_buffer_size=3)
    add(store, [1, 3])
    with pytest.raises(ValueError, match="Priorities"):
        store.set_priorities(np.array([0, 1]), np.array([5, bad]))
    with pytest.raises(ValueError, match="Priorities"):
        add(store, [bad])
    assert (held_ids(store), store.mean_priority) == ([0, 1], 2)
