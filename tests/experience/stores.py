"""Replay stores of made-up steps."""

import numpy as np
from numpy.testing import assert_array_equal
from optree import tree_map

from tfrl.config.replay import ReplayConfig
from tfrl.experience.composite import CompositeBatch, StoredSteps
from tfrl.experience.replay.ring_storage import spans
from tfrl.experience.replay.store import ReplayStore
from tfrl.spaces.actions import Action


def composite(first, length, episode=0, ends=True, reward=0.0, is_good=None):
    """Its observations count from `first`, so that a step which has that id can be recognised."""
    numbers, zeros = np.arange(first, first + length + 1.0), np.zeros(length, np.float32)
    steps = StoredSteps(
        observation={"number": numbers[:-1]},
        mask=np.zeros((length, 0), bool),
        action=Action(np.zeros((length, 1), np.uint8), np.zeros((length, 0), np.float32)),
        active=np.ones((length, 1), bool),
        steps=np.ones(length, np.uint8),
        terminated=(np.arange(length) == length - 1) & ends,
        truncated=np.zeros(length, bool),
        reward=zeros + reward,
        log_prob=zeros - 1,
        value=zeros,
        target=zeros,
        state=np.zeros((length, 2), np.float32),
        is_good=np.ones((length, 1), bool) if is_good is None else np.array(is_good, bool)[:, None],
        snapshot=numbers[:-1, None].copy().view(np.uint8),
    )
    return CompositeBatch(steps, {"number": numbers[-1:]}, abs(steps.reward), episode)


def store_of(**flags):
    blank = tree_map(lambda values: np.array(values[0]), composite(0, 1).steps)
    return ReplayStore(ReplayConfig(**flags), blank, end_rows=1)


def add(store, priority, is_held_out=False, **details):
    new = composite(store.storage.next_id, len(priority), **details)
    return store.add(new, np.array(priority, float), is_held_out)


def held_ids(store):
    entries = store.storage.trajectories.entries
    return spans(entries["first_id"], entries["length"]).tolist()


def rng(seed=0):
    return np.random.default_rng(seed)


def drawn_ids(store, count=2000):
    return set(store.draw(count, 1, rng()).ids.ravel().tolist())


def check_sequences(drawn, trajectories=None):
    ids, trajectory = drawn.ids, drawn.trajectory
    is_live = ids >= 0
    assert is_live[0].all() and (np.diff(ids, axis=0)[is_live[1:]] == 1).all()
    assert_array_equal(trajectory.observation["number"][is_live], ids[is_live])
    assert_array_equal(trajectory.final_observation["number"][is_live], ids[is_live] + 1)
    assert_array_equal(trajectory.steps, is_live)
    assert not ((drawn.weight > 0) | trajectory.terminated | trajectory.truncated)[~is_live].any()
    for column in ids.T if trajectories else ():
        (own,) = [each for each in trajectories if column[0] in each]
        assert set(column[column >= 0]) <= set(own)
        assert (column >= 0).sum() == min(max(own) + 1 - column[0], len(column))
