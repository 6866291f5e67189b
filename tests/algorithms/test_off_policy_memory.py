"""SAC, TD3 and DQN with a recurrent core: stored states, burn-in, priorities and learning."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.support.agents import assert_numpy_acts_as_the_graph, last_report
from tests.support.q_values import SMALL_UPDATES, QRig
from tfrl.experience.replay.priorities import MIN_PRIORITY, sequence_priorities
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.layers.recurrent import RecurrentCore

MEMORY = {"network_has_internal_state": True, "recurrent_size": 8, "replay_sequence_length": 4}
AT_ONCE = {"policy_delay": 1, "target_update_interval": 1}
BUTTONS = {"algorithm": "dqn", "env_type": "tests.support.envs.basic:Buttons"}
LEARNS = SMALL_UPDATES | {"compilation": "graph", "hidden_sizes": "16", "learning_rate": 0.003}
LEARNS |= {"minibatch_count": 16, "minibatch_size": 64, "tau": 0.1, "max_timestep": 600}
LEARNS |= {"validation_episode_count": 20, "env_type": "tests.support.envs.probes:Cue"}
LEARNS |= {"replay_start": 100, "n_step": 1}


@pytest.mark.parametrize(
    "flags",
    [
        BUTTONS | {"observation_keys": "x", "history_input": True},
        BUTTONS | {"recurrent_cell": "gru"},
        {"algorithm": "sac", "env_type": "Pendulum-v1", "composite_batch_size": 7},
        {"algorithm": "tests.support.components:SoftQ", "env_type": "CartPole-v1"},
    ],
    ids=["masks", "images", "two cores", "a user's algorithm"],
)
def test_a_transition_is_learned_with_the_memory_that_it_was_played_with(flags):
    rig = QRig(**MEMORY | flags, max_episode_steps=9, n_step=2, minibatch_size=80)
    batch, storage = rig.transitions(), rig.store.storage
    stored, is_live = batch.stored.trajectory, batch.weights[0] > 0
    state = storage.steps.state[storage.find(np.maximum(batch.stored.ids[0], 0))[2]]
    assert batch.weights.shape == (1, 80) and np.abs(state).max() > 0

    def first(nest):
        return tf.nest.map_structure(lambda values: values[:1], nest)

    now = rig.network(first(stored.observation), state, stored.mask[:1])
    mask = stored.final_mask[:1] if rig.spec.mask_size else None
    later = rig.network(first(stored.final_observation), now.states[0], mask)
    assert_allclose(batch.values[0][is_live], now.value[0][is_live], atol=1e-5)
    assert_allclose(batch.next.values[0][is_live], later.value[0][is_live], atol=1e-5)
    if networks := rig.network.model.networks:
        policy = networks.policy(batch.view)
        is_legal = now.policy[0][is_live] > -1e6
        assert_allclose(policy[is_live][is_legal], now.policy[0][is_live][is_legal], atol=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "sac", "critic_normalization": "batch", "history_input": True},
        {"algorithm": "sac", "critic_normalization": "hyperspherical", "floating_n": True},
        {"algorithm": "td3", "env_type": "tests.support.envs.basic:Pair", "agent_groups": "0,1"},
    ],
    ids=["CrossQ", "hyperspherical", "groups"],
)
def test_every_core_learns_and_acts_in_numpy_as_in_the_graph(flags):
    rig = QRig(**MEMORY | {"env_type": "Pendulum-v1"} | flags | AT_ONCE, max_episode_steps=4)
    cores = [name for name in rig.network.variables if name.endswith("/core/0")]
    before = {name: rig.weights(name) for name in cores}
    rig.update()
    assert len(cores) > 1 and all((rig.weights(k) != v).any() for k, v in before.items())
    assert_numpy_acts_as_the_graph(rig)


@pytest.mark.quick
def test_no_gradient_flows_into_the_burn_in():
    core = RecurrentCore("lstm", 2, 3, LayerMaker(np.random.default_rng(0), "float32"))
    features = tf.constant(np.random.default_rng(0).normal(size=(5, 1, 2)), tf.float32)

    def gradient(burn_in):
        with tf.GradientTape() as tape:
            tape.watch(features)
            last = core.unroll(features, tf.zeros((1, 6)), None, None, burn_in)[0][-1]
        return tape.gradient(last, features).numpy()

    whole, cut = gradient(0), gradient(2)
    assert whole[:2].all() and not cut[:2].any()
    assert_allclose(cut[2:], whole[2:], 1e-6)


@pytest.mark.quick
def test_a_sequences_priority_is_mostly_its_largest_error():
    is_live = np.array([[1, 1], [1, 1], [1, 0]], bool)
    found = sequence_priorities(np.array([[1.0, 2], [10, 4], [1, 99]]), is_live)
    assert_allclose(found, [[9 + 0.4, 3.6 + 0.3]] * 3)


def test_new_steps_are_measured_with_their_memory_and_drawn_ones_share_a_priority():
    flags = {"replay_priority": "value_error", "replay_new_priority": "measured", "n_step": 2}
    flags |= {"env_type": "tests.support.envs.probes:Chain", "algorithm": "dqn", "learning_rate": 0}
    rig = QRig(**MEMORY | flags, minibatch_size=400, normalize_rewards=False)
    storage = rig.store.storage
    rows = storage.rows_of(storage.trajectories.entries).reshape(-1, 3)
    errors, values = storage.priority[rows] - MIN_PRIORITY, storage.steps.value[rows]
    assert_allclose(errors, np.abs(storage.steps.target[rows] - values), atol=1e-5)
    rig.update()
    assert_allclose(storage.steps.value[rows], values, atol=1e-5)
    mixed = 0.9 * errors.max(1) + 0.1 * errors.mean(1) + MIN_PRIORITY
    assert_allclose(storage.priority[rows[:, 0]], mixed, 1e-4)


@pytest.mark.parametrize("algorithm", ["sac", "td3", "dqn"])
def test_it_learns_to_name_a_cue_that_is_long_gone(train, algorithm):
    """Without memory, the mean return is 0."""
    flags = {"algorithm": algorithm, "env_kwargs": {"is_continuous": algorithm != "dqn"}}
    assert last_report(train(**LEARNS | MEMORY | flags))["validation_extrinsic_reward"] > 0.7
