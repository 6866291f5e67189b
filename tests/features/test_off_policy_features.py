"""Novelty, auxiliary tasks, ensembles and several agents, with SAC, TD3 and DQN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrl
from tests.support.agents import assert_numpy_acts_as_the_graph, last_report, moved_by
from tests.support.q_values import SMALL_UPDATES, QRig
from tests.support.rig import training_episodes
from tests.support.weights import last_weights

LEARNS = SMALL_UPDATES | {"compilation": "graph", "hidden_sizes": "32", "learning_rate": 0.01}
LEARNS |= {"minibatch_count": 16, "minibatch_size": 64, "tau": 0.1, "save_interval_step": 10**6}
SEPARATE = {"agent_policies": {"*": "*"}}


def probe(name, algorithm):
    flags = {"env_type": f"tests.support.envs.probes:{name}", "algorithm": algorithm}
    return flags | {"env_kwargs": {"is_continuous": algorithm != "dqn"}}


def game(name, algorithm, **kwargs):
    flags = {"env_type": f"tests.support.envs.games:{name}", "algorithm": algorithm}
    return flags | {"env_kwargs": kwargs}


@pytest.mark.parametrize(("algorithm", "novelty"), [("td3", "rnd"), ("dqn", "episodic")])
def test_targets_add_the_current_novelty_and_only_fresh_steps_train_it(algorithm, novelty):
    flags = {"novelty": novelty, "gamma": 0, "intrinsic_coefficient": 3, "n_step": 1}
    rig = QRig(**probe("Treadmill", algorithm) | flags, normalize_rewards=False)
    batch = rig.transitions()
    bonus = rig.network.intrinsic_reward(batch.samples.observation, batch.samples.next_observation)
    is_paid = novelty == "rnd"  # The treadmill's one state is never reached for the first time.
    assert np.min(bonus) > 0
    assert_allclose(rig.algorithm.value_estimates(batch).target[0], 1 + 1.5 * bonus * is_paid, 1e-5)
    parts = ["critic", "intrinsic/predictor"]
    assert moved_by(rig.update, rig, parts) == ["critic"]
    fresh = rig.group.assembler.take()
    assert moved_by(lambda: rig.group.update(fresh), rig, parts) == ["intrinsic/predictor"]


@pytest.mark.parametrize("algorithm", ["sac", "dqn"])
def test_novelty_climbs_a_ladder_that_chance_does_not(train, algorithm):
    """Random play reaches the top in one of 2,000 episodes, and this has about 160."""
    flags = {"novelty": "rnd", "max_timestep": 2200, "minibatch_count": 8, "gamma": 0.9}
    flags |= {"validation_episode_count": 0, "learning_rate": 0.003, "final_epsilon": 0.2}
    episodes = training_episodes(train(**LEARNS | probe("Ladder", algorithm) | flags))
    assert sum(each["extrinsic_reward"] for each in episodes) >= 3


@pytest.mark.parametrize(("algorithm", "acting"), [("sac", "actor/policy"), ("dqn", "critic/q")])
def test_an_auxiliary_task_trains_the_layers_that_act(algorithm, acting):
    def encoder_after_update(weight):
        flags = {"auxiliary_tasks": "reward_prediction", "auxiliary_weights": weight}
        rig = QRig(**probe("Cue", algorithm) | flags, policy_delay=1, optimizer="sgd")
        rig.store.storage.steps.reward[2::8] = 0  # So that some episodes end without one.
        assert rig.update()["reward_prediction_loss"] == pytest.approx(np.log(3), rel=0.05)
        return rig.weights(f"{acting}/encoder_0")

    assert (encoder_after_update(0) != encoder_after_update(100)).any()


def test_pixel_control_learns_beside_dqn(train):
    flags = {"env_type": "tests.support.envs.basic:Blinking", "auxiliary_tasks": "pixel_control"}
    flags |= {"algorithm": "dqn", "max_episode_steps": 8, "network_configuration": "mlp"}
    flags |= {"max_timestep": 96, "validation_episode_count": 0}

    def loss(weight):
        folder = train(str(weight), **LEARNS | flags, auxiliary_weights=weight)
        return last_report(folder)["pixel_control_loss"]

    assert loss(10) < loss(0) / 2


def test_an_ensembles_members_each_learn_from_their_own_steps():
    flags = {"ensemble_repeats": "1,2", "share_with_parent": "encoder", "hidden_sizes": "8,8"}
    rig = QRig(**probe("Treadmill", "sac") | flags, policy_delay=1)
    parts = ["actor/", "critic/", "actor_1/", "critic_1/", "actor_shared/", "critic_shared/"]
    assert moved_by(rig.update, rig, parts) == parts[2:]  # Each episode begins with the last.
    assert_numpy_acts_as_the_graph(rig)


def test_separate_dqn_policies_learn_what_a_shared_one_cannot(train):
    policies = train(**LEARNS | game("Twins", "dqn") | SEPARATE, max_timestep=160)
    assert [tfrl.load_policy(policies, agent=agent).act(0) for agent in (0, 1)] == [0, 1]


@pytest.mark.parametrize("flags", [{}, SEPARATE | {"central_critic": True}], ids=["shared", "own"])
def test_sac_turns_each_agents_dial_to_its_own_side(train, flags):
    folder = train(**LEARNS | game("Dials", "sac", is_told=not flags) | flags, max_timestep=480)
    policies = [tfrl.load_policy(folder, agent=agent) for agent in (0, 1)]
    turned = [each.act(0 if flags else agent)[0] for agent, each in enumerate(policies)]
    assert turned == pytest.approx([-0.5, 0.5], abs=0.15)
    if flags:
        temperatures = [last_weights(folder)[f"algorithm_log_temperature{k}/0"] for k in ("", "_1")]
        assert temperatures[0] != temperatures[1]


def test_only_a_central_critic_reads_the_state():
    rig = QRig(**game("Dials", "sac"), central_critic=True)
    layers = rig.network.model.layers
    assert layers["actor/policy"].head_names == ["observation"]
    assert len(layers["critic/q_0"].head_names) == len(layers["target/q_1"].head_names) == 2
    assert_numpy_acts_as_the_graph(rig)


def test_your_own_layer_is_made_for_each_policy_and_a_critics_gets_the_state():
    flags = {"network_configuration": "tests.support.layers:Joins", "central_critic": True}
    rig = QRig(**game("Dials", "sac") | SEPARATE | flags, policy_delay=1)
    kernels = ["actor/policy/user/0", "actor_1/policy/user/0", "critic_1/q_0/user/0"]
    assert [rig.network.variables[name].shape[0] for name in kernels] == [2, 2, 3]
    assert moved_by(rig.update, rig, kernels) == kernels


def test_dqn_masters_nim_by_self_play(train):
    flags = {"self_play": True, "max_timestep": 1200, "minibatch_count": 8, "final_epsilon": 0.3}
    folder = train(**LEARNS | game("Nim", "dqn", pile=0) | flags, validation_episode_count=0)
    policy, piles = tfrl.load_policy(folder), [2, 4, 5, 7]
    moves = [policy.act({"pile": pile, "action_mask": np.ones(2, np.int8)}) for pile in piles]
    assert moves == [pile % 3 for pile in piles]
    weights = last_weights(folder)
    acting = sum(each.size for name, each in weights.items() if name.startswith("critic"))
    assert acting <= weights["opponent_pool/0"].shape[1] < 2 * acting  # Without the target's.


def test_the_general_preset_keeps_dqn_exploring_in_a_game(train):
    flags = {"preset": "auto", "self_play": True}
    folder = train(**SMALL_UPDATES | game("Nim", "dqn") | flags)
    assert last_report(folder)["exploration_epsilon"] == 0.25 and "--n_step=1" in train.output


def test_separate_policies_with_memory_each_recall_their_own_cue(train):
    flags = {"network_has_internal_state": True, "recurrent_size": 8, "replay_sequence_length": 2}
    flags |= {"max_timestep": 640, "validation_episode_count": 20}
    last = last_report(train(**LEARNS | game("Recall", "dqn") | SEPARATE | flags))
    assert last["validation_extrinsic_reward"] == 2
