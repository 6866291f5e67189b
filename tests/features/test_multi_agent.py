"""Several agents: their trajectories, their policies, and what they cannot combine with."""

import json

import numpy as np
import pytest

import tfrl
from tests.support.rig import QUICK, Rig, player_data, rows, spec_of, training_episodes
from tfrl.algorithms.learning.samples import returns_of
from tfrl.environment.multi_agent.roster import assign_policies
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.spaces.turns import MEMORY, STATE, TURN, Turn
from tfrl.system.errors import UserError

quick = pytest.mark.quick
LEARNS = {"compilation": "xla", "hidden_sizes": "16,16", "environment_count": 8, "epoch_count": 4}
LEARNS |= {"learning_rate": 0.01, "save_interval_step": 10**6}


def game(name):
    return f"tests.support.envs.games:{name}"


def decisions(batch):
    """Each row with weight, as (observed, reward, ending, observed next)."""
    trajectory = batch.trajectory
    seen, final = trajectory.observation["observation"], trajectory.final_observation["observation"]
    for row, column in np.argwhere(trajectory.steps):
        place = row, column
        if trajectory.terminated[place]:
            ending = "end", None
        elif trajectory.truncated[place]:
            ending = "cut", final[place].item()
        else:
            ending = "on", seen[row + 1, column].item()
        yield seen[place].item(), batch.reward[place].item(), *ending


@quick
@pytest.mark.parametrize(("seed", "length"), [(1, 1), (2, 3), (3, 20)])
def test_each_decision_gets_its_own_reward_and_next_observation_once(seed, length):
    with Rig(env_type=game("Bazaar"), environment_count=1, batch_size=length, seed=seed) as rig:
        batches = [rig.collect().batch for _ in range(60 // length)]
        backend = rig.workers[0].manager.collector._source._backend
        truth = backend._runners[0].env.game.decisions
    found = [each for batch in batches for each in decisions(batch)]
    assert sum(batch.step_count for batch in batches) == 180
    assert len({each[0] for each in found}) == len(found) >= 180 - 3
    assert {truth[each[0]][1] for each in found} == {"on", "cut", "end"}
    for seen, reward, ending, following in found:
        true_reward, true_ending, true_following = truth[seen]
        assert reward == true_reward
        assert following == (None if true_ending == "end" else true_following)
        assert ending == true_ending or (ending, true_ending) == ("cut", "on")


@quick
def test_a_decision_that_waits_for_the_next_rollout_keeps_the_probability_it_had():
    with Rig(env_type=game("Bazaar"), environment_count=1, batch_size=2, learning_rate=0.1) as rig:
        first = rig.collect().batch
        rig.global_agent.update(first)
        second = rig.collect().batch
        now = rig.global_agent.score(second.trajectory).log_prob[:, 0]
    before, after = (
        dict(zip(b.trajectory.observation["observation"].flat, b.log_prob.flat, strict=True))
        for b in (first, second)
    )
    seen = second.trajectory.observation["observation"].ravel()
    carried = [i for i in np.flatnonzero(second.trajectory.steps) if seen[i] in before]
    assert carried
    for index in carried:
        assert second.log_prob[index, 0] == before[seen[index]] != now[index]
    assert len(after) > len(carried)


@quick
@pytest.mark.parametrize("mask_in", ["observation", "info"])
def test_the_loser_is_paid_for_its_last_move_under_either_kind_of_mask(mask_in):
    flags = {"env_kwargs": {"pile": 3, "mask_in": mask_in}, "normalize_rewards": False}
    with Rig(env_type=game("Nim"), gamma=0.5, gae_lambda=1, **flags) as rig:
        batch = rig.collect().batch
        returns = returns_of(batch, rig.network, rig.config).numpy()[..., 0]
    trajectory = batch.trajectory
    pile = trajectory.observation["pile" if mask_in == "observation" else "observation"]
    took_all = pile == trajectory.action.choices[..., 0] + 1
    is_last = (trajectory.steps > 0) & trajectory.terminated
    assert set(returns[is_last & took_all].round(4)) == {1}
    assert set(returns[is_last & ~took_all].round(4)) == {-1}
    assert (trajectory.mask[pile == 1] == [True, False]).all()


@quick
@pytest.mark.parametrize(
    ("flags", "late"),
    [
        ({}, [(1, 20, "on", 2), (2, 30, "on", 3), (3, 40, "cut", 4)]),
        ({"max_episode_steps": 3}, [(1, 20, "on", 2), (2, 30, "cut", 3)]),
        (
            {"env_kwargs": {"last_observations": False}, "strict_contract": False},
            [(1, 20, "on", 2), (2, 30, "on", 3), (3, 40, "cut", 3)],
        ),
    ],
)
def test_agents_join_and_leave_and_a_time_limit_is_no_ending(flags, late):
    with Rig(env_type=game("Shifts"), environment_count=1, batch_size=10, **flags) as rig:
        collected = rig.collect()
    assert set(decisions(collected.batch)) == {(0, 1, "on", 1), (1, 2, "end", None), *late}
    summary, wage = collected.episodes[0].summary, sum(each[1] for each in late)
    assert (summary["return_early"], summary["return_late"]) == (3, wage)
    assert summary["team_return"] == summary["extrinsic_reward"] == 3 + wage
    assert summary["success"] == 0.5


@quick
def test_a_step_limit_truncates_a_turn_based_game():
    with Rig(env_type=game("Nim"), env_kwargs={"pile": 7}, max_episode_steps=1) as rig:
        collected = rig.collect()
    trajectory = collected.batch.trajectory
    assert {each.summary["step"] for each in collected.episodes} == {2}
    assert trajectory.truncated[trajectory.steps > 0].all()


@quick
def test_a_manipulator_sees_each_agents_reward():
    with Rig(env_type=game("Shifts"), extrinsic_reward_manipulator="sign") as rig:
        collected = rig.collect()
    assert {each[1] for each in decisions(collected.batch)} == {1}
    assert collected.episodes[0].summary["manipulated_reward"] == 5


@quick
def test_frames_are_stacked_for_each_agent():
    with Rig(env_type=game("Shifts"), frame_stack=2) as rig:
        seen = rig.collect().batch.trajectory.observation
    of_late = seen["observation"][seen[TURN][..., Turn.AGENT] == 1][..., 0]
    assert set(map(tuple, of_late.tolist())) == {(1, 1), (1, 2), (2, 3)}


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


def test_agents_of_one_policy_remember_their_own_cues(train):
    flags = {"network_has_internal_state": True, "recurrent_size": 8, "max_timestep": 6000}
    run = train(env_type=game("Recall"), **LEARNS | flags)
    assert tfrl.test(run, {"episode_count": 20, "show_episodes": "none"}).mean_return == 2


@quick
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ["red", "red", "blue_0", "red"]),
        ({"*": "*"}, ["red_0", "red_1", "blue_0", "red_2"]),
        ({"red_*": "team", "red_1": "solo"}, ["team", "solo", "blue_0", "team"]),
        ({"red_0": "red"}, ["red", "red_1", "blue_0", "red_1"]),
    ],
)
def test_agents_share_a_policy_by_their_spaces_unless_they_are_mapped(given, expected):
    assert assign_policies(["red_0", "red_1", "blue_0", "red_2"], "aaba", given) == expected


def test_only_separate_policies_can_act_differently(train):
    run = train(env_type=game("Twins"), agent_policies={"1": "odd"}, max_timestep=1000, **LEARNS)
    assert [tfrl.load_policy(run, agent=each).act(0) for each in (0, "1", "odd")] == [0, 1, 1]
    assert len(spec_of(game("Twins")).roster.policies) == 1
    with pytest.raises(UserError, match="has 2 policies"):
        tfrl.load_policy(run)
    with pytest.raises(UserError, match="no agent 'od'"):
        tfrl.load_policy(run, agent="od")


@pytest.fixture(scope="module")
def unequal_run(tmp_path_factory):
    flags = QUICK | LEARNS | {"env_type": game("Unequal"), "central_critic": True}
    flags |= {"max_timestep": 8000, "show_episodes": "best", "save_episode_gif": False}
    return tfrl.train(None, flags | {"log_dir": tmp_path_factory.mktemp("unequal")}).log_dir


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


@quick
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
    flags |= {"max_timestep": 160, "agent_policies": {"*": "*"}, "self_play_interval": 1}
    runs = [
        train(name, **flags | own)
        for name, own in {
            "here": {},
            "workers": {"process_count": 2},
            "apart": {"env_backend": "subprocess"},
        }.items()
    ]
    first, *others = (Checkpoints(RunFolder(each)).latest().weights for each in runs)
    for weights in others:
        assert all(np.array_equal(weights[name], first[name]) for name in first)


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "a3c", "thread_count": 2},
        {"overlap": True, "thread_count": 2, "big_batch_size": 4},
        {"loss_terms": "examples/kl_penalty.py:KlPenalty", "agent_policies": {"*": "*"}},
    ],
)
def test_self_play_combines_with_the_loops_other_modes(train, flags):
    run = train(env_type=game("Nim"), self_play=True, max_timestep=256, **flags)
    assert rows(run / "metrics.jsonl")[-1]["self_play_pool_size"] > 1
    records = Checkpoints(RunFolder(run)).latest().weights["opponent_pool/1"]
    assert records[:, 3].sum() > 0


def test_a_restarted_environment_loses_only_its_open_decisions(train, tmp_path):
    arguments = {"marker": str(tmp_path / "failed")}
    run = train(env_type=game("Fragile"), env_kwargs=arguments, env_restarts=1, max_timestep=64)
    assert "It broke" in train.output
    assert {each["team_return"] for each in training_episodes(run)} == {93}


def test_a_hook_reaches_the_environment(tmp_path):
    flags = QUICK | {"env_type": game("Shifts"), "log_dir": tmp_path, "max_timestep": 96}
    tfrl.train(None, flags, on_update=lambda update: update.set_attr("wage", 2))
    assert training_episodes(tmp_path)[-1]["team_return"] == 186


@quick
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"algorithm": "dqn"}, "DQN does not work with several agents"),
        ({"replay_mean": 1}, "--replay_mean does not work with several"),
        ({"novelty": "episodic"}, "--novelty"),
        ({"auxiliary_tasks": "reward_prediction"}, "--auxiliary_tasks does not work with several"),
        ({"ensemble_repeats": "1,2"}, "--ensemble_repeats does not work with several"),
        ({"action_repeat": 2}, "--action_repeat does not work with several"),
        ({"history_input": True}, "--history_input does not work with several"),
        ({"baselines": "random"}, "--baselines does not work with several"),
        ({"demonstrations": "random"}, "--demonstrations does not work with several"),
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


@quick
@pytest.mark.parametrize("pile", [1, 4])
def test_a_game_that_just_drops_its_agents_still_pays_them(train, pile):
    flags = {"env_kwargs": {"pile": pile}, "self_play": True, "validation_episode_count": 4}
    run = train(env_type=game("Abrupt"), **flags)
    assert "warning" not in train.output
    last = rows(run / "metrics.jsonl")[-1]
    assert last["validation_draw_rate"] == 0 and last["validation_info_games_played"] == 3
    assert last["return_first"] == -last["return_second"]
