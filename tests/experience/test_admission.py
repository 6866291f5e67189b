"""Which composite batches enter the store, and how."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.experience.stores import (
    add,
    composite,
    rng,
    store_of,
)
from tfrl.algorithms.learning.replay_layout import admission_rules
from tfrl.experience.replay.admission import Admission
from tfrl.runs.settings.resolve import resolve


def admission_to(**flags):
    flags = {"preset": "none", "replay_mean": 1, "composite_batch_size": 4} | flags
    config = resolve(flags | {"environment_count": 2}).config
    store = store_of(**dataclasses.asdict(config.replay))
    return Admission(admission_rules(config.agent), store), store


@pytest.mark.quick
def test_only_episodes_with_a_reward_are_admitted_and_those_whole():
    admission, store = admission_to(replay_only_best_batches=True)
    parts = [(1, 0, False), (2, 0, False), (1, 1, False), (2, 0, True), (1, 0, True), (3, 0, True)]
    for number, (episode, reward, ends) in enumerate(parts):
        admission.offer(composite(10 * number, 1, episode, ends, reward))
    assert set(store.draw(99, 1, rng()).trajectory.observation["number"][0]) == {0, 20, 40}


def test_a_full_store_admits_what_beats_it_and_a_fifth_of_the_rest():
    flags = {"replay_priority": "reward", "replay_admits_by_priority": True}
    admission, store = admission_to(**flags, replay_buffer_size=2000)
    for reward, count, admitted in ((5, 1000, 1000), (0, 1000, 200), (9, 100, 100)):
        before = store.storage.next_id
        for _ in range(count):
            admission.offer(composite(0, 1, reward=reward))
        assert store.storage.next_id - before == pytest.approx(admitted, 0.2 * (reward == 0))


@pytest.mark.parametrize(("rule", "second"), [("measured", 1), ("largest", 7)])
def test_the_priority_of_new_steps(rule, second):
    admission, store = admission_to(replay_priority="reward", replay_new_priority=rule)
    add(store, [7])
    store.set_priorities(np.array([0]), np.array([0.0]))
    admission.offer(composite(1, 1, reward=1))
    assert store.mean_priority == pytest.approx(second, abs=0.01)


@pytest.mark.quick
def test_whole_episodes_are_held_out():
    admission, store = admission_to(replay_hold_out=0.05)
    for episode in (*range(1000), *range(1000)):
        admission.offer(composite(0, 1, episode))
    first, second = store.storage.trajectories.entries["is_held_out"].reshape(2, -1)
    assert_array_equal(first, second)
    assert 30 < first.sum() < 70
