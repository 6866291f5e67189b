"""A game's turns, regrouped into each agent's own decisions."""

import numpy as np
import pytest

import tfrl
from tests.environment.turns import decisions
from tests.support.agents import last_report
from tests.support.game_runs import game
from tests.support.rig import QUICK, Rig, spec_of, training_episodes
from tfrl.algorithms.learning.samples import returns_of
from tfrl.environment.multi_agent.results import Seating, result_statistics
from tfrl.environment.multi_agent.roster import assign_policies
from tfrl.environment.multi_agent.turns import TURN, Turn


@pytest.mark.parametrize(("seed", "length"), [(1, 1), (2, 3), (3, 20)])
def test_each_decision_gets_its_own_reward_and_next_observation_once(seed, length):
    with Rig(env_type=game("Bazaar"), environment_count=1, batch_size=length, seed=seed) as rig:
        batches = [rig.collect().batch for _ in range(60 // length)]
        backend = rig.workers[0].manager.collector._source._backend
        truth = backend.runners[0].env.game.decisions
    found = [each for batch in batches for each in decisions(batch)]
    assert sum(batch.step_count for batch in batches) == 180
    assert len({each[0] for each in found}) == len(found) >= 180 - 3
    assert {truth[each[0]][1] for each in found} == {"on", "cut", "end"}
    for seen, reward, ending, following in found:
        true_reward, true_ending, true_following = truth[seen]
        assert reward == true_reward
        assert following == (None if true_ending == "end" else true_following)
        assert ending == true_ending or (ending, true_ending) == ("cut", "on")


@pytest.mark.quick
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


@pytest.mark.quick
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


@pytest.mark.quick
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


@pytest.mark.quick
def test_a_step_limit_truncates_a_turn_based_game():
    with Rig(env_type=game("Nim"), env_kwargs={"pile": 7}, max_episode_steps=1) as rig:
        collected = rig.collect()
    trajectory = collected.batch.trajectory
    assert {each.summary["step"] for each in collected.episodes} == {2}
    assert trajectory.truncated[trajectory.steps > 0].all()


@pytest.mark.quick
def test_a_manipulator_sees_each_agents_reward():
    with Rig(env_type=game("Shifts"), extrinsic_reward_manipulator="sign") as rig:
        collected = rig.collect()
    assert {each[1] for each in decisions(collected.batch)} == {1}
    assert collected.episodes[0].summary["manipulated_reward"] == 5


@pytest.mark.quick
def test_frames_are_stacked_for_each_agent():
    with Rig(env_type=game("Shifts"), frame_stack=2) as rig:
        seen = rig.collect().batch.trajectory.observation
    of_late = seen["observation"][seen[TURN][..., Turn.AGENT] == 1][..., 0]
    assert set(map(tuple, of_late.tolist())) == {(1, 1), (1, 2), (2, 3)}


@pytest.mark.quick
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


def test_a_restarted_environment_loses_only_its_open_decisions(train, tmp_path):
    arguments = {"marker": str(tmp_path / "failed")}
    run = train(env_type=game("Fragile"), env_kwargs=arguments, env_restarts=1, max_timestep=64)
    assert "It broke" in train.output
    assert {each["team_return"] for each in training_episodes(run)} == {93}


def test_a_hook_reaches_the_environment(tmp_path):
    flags = QUICK | {"env_type": game("Shifts"), "log_dir": tmp_path, "max_timestep": 96}
    tfrl.train(None, flags, on_update=lambda update: update.set_attr("wage", 2))
    assert training_episodes(tmp_path)[-1]["team_return"] == 186


@pytest.mark.parametrize("pile", [1, 4])
def test_a_game_that_just_drops_its_agents_still_pays_them(train, pile):
    flags = {"env_kwargs": {"pile": pile}, "self_play": True, "validation_episode_count": 4}
    run = train(env_type=game("Abrupt"), **flags)
    assert "warning" not in train.output
    last = last_report(run)
    assert last["validation_draw_rate"] == 0 and last["validation_info_games_played"] == 3
    assert last["return_first"] == -last["return_second"]


@pytest.mark.quick
def test_the_agents_of_one_policy_are_a_team_and_equal_returns_a_draw():
    roster = spec_of("tests.support.envs.games:Bazaar", agent_policies={"c": "alone"}).roster
    assert roster.seats == ("shared", "c")
    results = [result_statistics(roster, Seating(0), each) for each in ([2, 0, 1], [2, 1, 1])]
    assert [(each["draw_rate"], each["win_rate"]) for each in results] == [(1, 0), (0, 1)]
