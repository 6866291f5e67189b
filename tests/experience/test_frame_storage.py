"""The replay store keeps one frame of each stack."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optree import tree_leaves

from tests.support.rig import Rig
from tfrl.algorithms.learning.replay_layout import blank_step, make_store
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.replay_file import read_store, write_store

FLAGS = {"algorithm": "dqn", "env_type": "tests.support.envs.basic:Buttons", "frame_stack": 4}
FLAGS |= {"history_input": True, "composite_batch_size": 3, "replay_buffer_size": 40}
FLAGS |= {"network_configuration": "mlp"}


def filled_stores(rig):
    """A store as runs make it, and one of whole stacks. Both have wrapped around."""
    stores = make_store(rig.config, rig.spec), whole_stack_store(rig)
    for _ in range(4):
        for composite in rig.collect().composites:
            for store in stores:
                store.add(composite, composite.steps.observation["x"][:, -1, 1] + 0.1)
    return stores


def whole_stack_store(rig):
    return ReplayStore(rig.config.replay, blank_step(rig.config, rig.spec), end_rows=1)


def assert_same_draws(first, second):
    def draws(store):
        generator = np.random.default_rng(0)
        drawn = store.draw_uniformly(100, 1, generator, margins=(0, 1))
        return tree_leaves((drawn, store.later_observations("board", drawn.ids[0], generator)))

    for ours, theirs in zip(draws(first), draws(second), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("eviction", ["oldest", "lowest"])
def test_drawn_stacks_are_those_that_the_agent_saw(eviction):
    rig = Rig(**FLAGS, replay_eviction=eviction, replay_priority="value_error")
    store, whole = filled_stores(rig)
    assert_same_draws(store, whole)
    storage = store.storage
    assert storage.steps.observation["board"].shape[1:] == (3, 3, 2)
    assert list(storage.earlier_frames["x"]) == storage.trajectories.entries["first_id"].tolist()


@pytest.mark.parametrize("size", [40, 15])
@pytest.mark.parametrize("holds_whole_stacks", [False, True])
def test_both_forms_of_the_file_load(tmp_path, size, holds_whole_stacks):
    rig, other = Rig(**FLAGS), Rig(**FLAGS | {"replay_buffer_size": size})
    stores = filled_stores(rig)
    loaded = make_store(other.config, other.spec), whole_stack_store(other)
    for saved, empty in zip((stores[holds_whole_stacks], stores[1]), loaded, strict=True):
        with (tmp_path / "store.npz").open("wb") as file:
            write_store(saved, file)
        read_store(empty, tmp_path / "store.npz")
    assert_same_draws(*loaded)
    for composite in rig.collect().composites:
        for store in loaded:
            store.add(composite)
    assert_same_draws(*loaded)


def test_a_non_episodic_return_keeps_whole_stacks():
    rig = Rig(
        frame_stack=2,
        intrinsic_reward=True,
        replay_mean=1,
        env_type="tests.support.envs.basic:Counter",
    )
    assert make_store(rig.config, rig.spec).storage.steps.observation["observation"].shape[1] == 2
