"""Several agents: their policies, their critics, and what they cannot combine with."""

import json
import shutil

import numpy as np
import pytest

import tfrl
from tests.support.agents import (
    last_report,
)
from tests.support.game_runs import game
from tests.support.rig import QUICK, Rig, player_data, rows, spec_of
from tests.support.weights import last_weights
from tfrl.environment.multi_agent.turns import STATE, TURN, Turn
from tfrl.spaces.context import MEMORY
from tfrl.system.errors import UserError

LEARNS = {"compilation": "graph", "hidden_sizes": "16,16", "environment_count": 8, "epoch_count": 4}
LEARNS |= {"learning_rate": 0.01, "save_interval_step": 10**6}


@pytest.fixture
def unequal_run(shared_run, tmp_path):
    flags = LEARNS | {"env_type": game("Unequal"), "central_critic": True}
    flags |= {"max_timestep": 4000, "show_episodes": "best", "save_episode_gif": False}
    return shutil.copytree(shared_run(**flags), tmp_path / "unequal")


@pytest.mark.parametrize("policies", [{}, {"*": "*"}])
def test_learning_sees_the_recurrent_states_that_each_agent_acted_with(policies):
    flags = {"network_has_internal_state": True, "recurrent_size": 4, "agent_policies": policies}
    with Rig(env_type=game("Bazaar"), batch_size=4, **flags) as rig:
        trajectory = [rig.collect() for _ in range(2)][-1].batch.trajectory
        unrolled = rig.global_agent.score(trajectory).value
        seen = {k: v.reshape(1, -1, *v.shape[2:]) for k, v in trajectory.observation.items()}
        one_by_one = rig.network(seen, seen[MEMORY][0]).value.numpy().reshape(unrolled.shape)
    np.testing.assert_allclose(unrolled, one_by_one, atol=1e-5)
    is_first = seen[TURN][..., Turn.IS_FIRST] > 0
    assert not seen[MEMORY][is_first].any() and seen[MEMORY][~is_first].any(-1).all()


def test_a_policy_is_loaded_by_its_name_or_its_agents(train):
    run = train(env_type=game("Twins"), agent_policies={"1": "odd"})
    stored = last_weights(run)
    for agent, partition in [(0, "actor"), ("1", "actor_1"), ("odd", "actor_1")]:
        loaded = tfrl.load_policy(run, agent=agent).get_weights()
        np.testing.assert_array_equal(loaded["actor/head/0"], stored[f"{partition}/head/0"])
    assert len(spec_of(game("Twins")).roster.policies) == 1
    with pytest.raises(UserError, match="has 2 policies"):
        tfrl.load_policy(run)
    with pytest.raises(UserError, match="no agent 'od'"):
        tfrl.load_policy(run, agent="od")


def test_unequal_agents_learn_and_the_central_critic_knows_the_state(unequal_run):
    result = tfrl.test(unequal_run, {"episode_count": 40, "show_episodes": "none"})
    for row in result.episodes:
        bonus = row["return_picker"] - 1
        assert bonus in (0, 2) and row["return_turner"] - bonus > 0.8
        assert row["value"] == pytest.approx(row["team_return"], abs=0.8)
    each = result.statistics["return_picker"] + result.statistics["return_turner"]
    assert result.statistics["team_return"] == pytest.approx(each) == result.mean_return
    # Each policy's normaliser has seen its own rows alone.
    weights = tfrl.load_policy(unequal_run, agent="turner").get_weights()
    np.testing.assert_allclose(weights["normalizer/observation_0/1"], 100, atol=0.05)


@pytest.mark.quick
@pytest.mark.parametrize("is_central", [False, True])
def test_the_state_reaches_only_a_central_critic(is_central):
    with Rig(env_type=game("Unequal"), central_critic=is_central) as rig:
        trajectory = rig.collect().batch.trajectory
        assert (STATE in trajectory.observation) == is_central
        seen = trajectory.observation | {STATE: np.full((18, 2, 1), 7, np.float32)}
        before, after = map(
            rig.global_agent.score, (trajectory, trajectory._replace(observation=seen))
        )
    assert np.array_equal(before.policy, after.policy)
    assert np.array_equal(before.value, after.value) != is_central


def test_each_agents_policy_loads_and_exports_in_its_own_spaces(unequal_run):
    picker, turner = (tfrl.load_policy(unequal_run, agent=each) for each in ("picker", "turner"))
    assert [picker.act(cue, [1, 1, 0]) for cue in (0, 1)] == [0, 1]
    assert turner.act(np.array([100.5, 100], np.float32)) == pytest.approx([0.5], abs=0.2)
    for agent, inputs in {
        "picker": {"observation", "action_mask"},
        "turner": {"observation"},
    }.items():
        folder = tfrl.export(unequal_run, agent=agent)
        signature = json.loads((folder / "signature.json").read_text())
        assert folder.name == f"export_{agent}" and signature["agent"] == agent
        assert (set(signature["inputs"]), set(signature["outputs"])) == (inputs, {"action"})


def test_the_log_and_the_player_show_each_turn_in_its_agents_own_terms(unequal_run):
    episode = next(unequal_run.glob("episodes/validation*"))
    picker, turner = rows(episode / "episode.log")
    assert (picker["agent"], picker["mask"]) == ("picker", [True, True, False])
    assert (turner["agent"], turner["step"], len(turner["observation"])) == ("turner", 1, 2)
    data = player_data(episode)
    assert data["turns"] == [0, 1]
    for agent, row in zip(data["agents"], (picker, turner), strict=True):
        assert agent["return"] == row["extrinsic_reward"]
        assert agent["episode"]["value"] == pytest.approx([row["value"]], rel=1e-3)
        assert len(agent["episode"]["inputs"]) == np.size(row["observation"])


def test_results_do_not_depend_on_where_the_environments_step(train):
    flags = {"env_type": game("Nim"), "env_kwargs": {"pile": 0}, "self_play": True}
    flags |= {
        "max_timestep": 48,
        "validation_episode_count": 0,
        "agent_policies": {"*": "*"},
        "self_play_interval": 1,
    }
    runs = [
        train(name, **flags | own)
        for name, own in {
            "here": {},
            "workers": {"process_count": 2},
            "apart": {"env_backend": "subprocess"},
        }.items()
    ]
    first, *others = (last_weights(each) for each in runs)
    for weights in others:
        assert all(np.array_equal(weights[name], first[name]) for name in first)


@pytest.mark.parametrize(
    "flags",
    [
        {"overlap": True, "thread_count": 2, "big_batch_size": 4, "max_timestep": 256},
        {
            "algorithm": "a3c",
            "thread_count": 2,
            "loss_terms": "examples/kl_penalty.py:KlPenalty",
            "agent_policies": {"*": "*"},
        },
    ],
)
def test_self_play_combines_with_the_loops_other_modes(train, flags):
    run = train(env_type=game("Nim"), self_play=True, **{"max_timestep": 128} | flags)
    assert last_report(run)["self_play_pool_size"] > 1
    records = last_weights(run)["opponent_pool/1"]
    assert records[:, 3].sum() > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"algorithm": "dqn", "hindsight": True}, "--hindsight does not work with several agents"),
        ({"novelty": "rnd", "episodic_intrinsic_return": False}, "cannot go on past an episode"),
        ({"ensemble_repeats": "1,2"}, "--ensemble_repeats does not work with several"),
        (
            {"agent_policies": {"*": "*"}, "network_configuration": "tests.support.layers:Normed"},
            "several policies' rows would be mixed",
        ),
        ({"action_repeat": 2}, "--action_repeat does not work with several"),
        ({"env_wrappers": "gymnasium.wrappers:FlattenObservation"}, "--env_wrappers does not work"),
        ({"env_backend": "envpool"}, "does not support several agents"),
        ({"central_critic": True}, "needs the environment's state()"),
        ({"central_critic": True, "separate_actor_from_critic": False}, "a tower of its own"),
        ({"agent_policies": {"frist": "a"}}, "Did you mean first"),
        ({"agent_policies": {"first": ["a"]}}, "maps each agent to a policy's name"),
        ({"env_type": game("Unequal"), "agent_policies": {"*": "a"}}, "have different spaces"),
        ({"env_type": game("Anonymous")}, "has no possible_agents"),
        ({"env_type": game("NeverLeaves")}, "_was_dead_step"),
        ({"env_type": "CartPole-v1", "self_play": True}, "--self_play needs a PettingZoo"),
        ({"env_type": "pettingzoo.classic.tictactoe_v3"}, "name the function too"),
        ({"validation_opponents": "randm"}, "neither random"),
    ],
)
def test_what_cannot_work_is_refused_by_name(command, tmp_path, flags, message):
    given = QUICK | {"env_type": game("Nim"), "log_dir": tmp_path / "run"} | flags
    status, _, error = command("train", **given)
    assert status == 2 and message in error
    assert not (tmp_path / "run").exists()


def test_check_describes_the_agents(command):
    status, out, _ = command("check", env_type=game("Unequal"), central_critic=True)
    assert status == 0 and "Agents: 2, who act at once" in out and "    turner: " in out
    assert "Policy picker, for picker" in out and "Its critic also reads state" in out


@pytest.mark.parametrize(
    ("env_type", "policies"),
    [
        ("pettingzoo.classic.connect_four_v3:env", ["player"]),
        ("classic/tictactoe-v3", ["player"]),
        ("mpe2.simple_speaker_listener_v4:parallel_env", ["speaker_0", "listener_0"]),
    ],
)
def test_pettingzoos_own_environments_train_and_draw_as_shipped(train, env_type, policies):
    flags = {"show_episodes": "best", "max_gif_frames": 3, "network_configuration": "mlp"}
    run = train(env_type=env_type, **flags)
    stored = json.loads((run / "spaces.json").read_text())
    assert [each["name"] for each in stored["policies"]] == policies
    assert "warning" not in train.output and list(run.glob("episodes/*/episode.gif"))
    assert any(any(player_data(each)["screens"]) for each in run.glob("episodes/*"))
