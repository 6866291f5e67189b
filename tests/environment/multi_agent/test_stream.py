"""What a game gives to replay and novelty, and each agent's own history."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optree import tree_map

import tfrl
from tests.support.agents import last_report
from tests.support.envs.games import Shifts
from tests.support.game_runs import game
from tests.support.rig import Rig, spec_of
from tfrl.algorithms.learning.replay_layout import blank_step
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.spaces.actions import PolicyForm
from tfrl.spaces.context import MEMORY

REPLAYS = {"replay_mean": 1, "environment_count": 1}
NOVELTY = {"novelty": "episodic", "episodic_intrinsic_return": True}
RECURRENT = {"network_has_internal_state": True, "recurrent_size": 4}


def transitions(composite):
    """Each row as (observed, reward, ending, observed next)."""
    steps = composite.steps
    seen = np.append(steps.observation["observation"], composite.beyond["observation"]).tolist()
    for time, reward in enumerate(steps.reward.tolist()):
        ending = "end" if steps.terminated[time] else "cut" if steps.truncated[time] else "on"
        yield seen[time], reward, ending, None if ending == "end" else seen[time + 1]


def collected(rig, count):
    return [rig.collect() for _ in range(count)]


def composites(rollouts):
    return [each for rollout in rollouts for each in rollout.composites]


@pytest.mark.quick
@pytest.mark.parametrize("length", [1, 5])
def test_a_composite_is_one_agents_decisions_across_rollouts(length):
    flags = REPLAYS | RECURRENT | {"batch_size": length, "composite_batch_size": 3}
    with Rig(env_type=game("Bazaar"), compilation="graph", **flags) as rig:
        rollouts = collected(rig, 40 // length)
        manager = rig.workers[0].manager
        truth = manager.collector._source._backend.runners[0].env.game.decisions
    acted, episodes, found = {}, {}, composites(rollouts)
    for batch in reversed([each.batch for each in rollouts]):
        seen = batch.trajectory.observation
        for row in np.ndindex(batch.log_prob.shape):
            acted[seen["observation"][row].item()] = batch.log_prob[row], seen[MEMORY][row]
    layout = tree_map(np.shape, blank_step(rig.config, rig.spec))
    for each in found:
        assert tree_map(lambda values: values.shape[1:], each.steps) == layout
        assert len(set(rig.spec.agent_of(each.steps.observation))) == 1
        for time, (seen, *result) in enumerate(transitions(each)):
            reward, ending, following = truth[seen]
            assert result == [reward, ending, None if ending == "end" else following]
            assert each.steps.log_prob[time] == acted[seen][0]
            assert np.array_equal(each.steps.state[time], acted[seen][1])
        episodes.setdefault(each.episode, []).extend(transitions(each))
    for rows in episodes.values():
        assert [each[0] for each in rows[1:]] == [each[3] for each in rows[:-1]]
        assert all(each[2] == "on" for each in rows[:-1])
    stored = [row[0] for rows in episodes.values() for row in rows]
    assert len(set(stored)) == len(stored) >= 120 - 3 - manager.uncomposed_steps
    assert max(map(len, episodes.values())) > 3


@pytest.mark.quick
def test_replay_gets_a_losers_reward_and_no_opponents_move():
    flags = {"self_play": True, "self_play_pool_share": 1, "env_kwargs": {"pile": 2}}
    with Rig(env_type=game("Nim"), **REPLAYS | flags | {"batch_size": 16}) as rig:
        rollouts = collected(rig, 1)
    found = composites(rollouts)
    assert not any(rig.spec.is_opponent(each.steps.observation).any() for each in found)
    outcomes = {
        (each.steps.observation["pile"].item(), each.steps.action.choices.item() + 1): (
            each.steps.reward.item()
        )
        for each in found
    }
    assert outcomes == {(2, 2): 1, (2, 1): -1, (1, 1): 1}


@pytest.mark.quick
@pytest.mark.parametrize("limit", [1, 9])
def test_the_final_mask_is_that_of_the_agents_next_turn(limit):
    flags = {"env_kwargs": {"pile": 5}, "max_episode_steps": limit, "batch_size": 24}
    with Rig(env_type=game("Nim"), **REPLAYS | flags) as rig:
        object.__setattr__(rig.spec, "keeps_final_mask", True)
        found = composites(collected(rig, 1))
    pairs = set()
    for each in found:
        piles = np.append(each.steps.observation["pile"][1:], each.beyond["pile"])
        goes_on = ~each.steps.terminated
        pairs |= set(zip(piles[goes_on], each.steps.final_mask[goes_on, 1], strict=True))
    assert pairs == {(1, False), (2, True), (3, True)}


@pytest.mark.quick
def test_a_failure_truncates_each_agents_episode_before_its_open_decision():
    with Rig(env_type=game("Shifts"), **REPLAYS | {"batch_size": 2}) as rig:
        manager = rig.workers[0].manager
        rollout = manager.collector.collect()  # early at 0 and 1, and late at 1 and 2.
        rollout.result["steps"][3] = 0
        found = [list(transitions(each)) for each in manager.process(rollout, 0).composites]
    assert found == [[(0, 1, "on", 1), (1, 2, "end", None)], [(1, 20, "cut", 2)]]


@pytest.mark.quick
def test_running_returns_and_episode_returns_are_each_agents_own():
    flags = REPLAYS | {"env_type": game("Shifts"), "batch_size": 1, "gamma": 0.5}
    with Rig(**flags) as rig:
        batches = [each.batch for each in collected(rig, 3)]
    so_far = {x for each in batches for x in each.return_so_far[each.trajectory.steps > 0].flat}
    assert so_far == {1, 2.5, 20, 40, 60}
    with Rig(**flags | {"episode_return": True, "use_GAE": False}) as rig:
        found = composites(collected(rig, 3))
    assert [each.steps.reward.tolist() for each in found] == [[3, 3], [90, 90, 90]]


@pytest.mark.quick
def test_a_good_step_is_that_of_the_agent_whose_info_flags_it(monkeypatch):
    def step(self, actions, plain=Shifts.step):
        *others, _ = plain(self, actions)
        return *others, {"late": {"good_step": self.time == 2}}

    monkeypatch.setattr(Shifts, "step", step)
    flags = {"replay_only_good_steps": True, "replay_good_step_reach": 0, "batch_size": 1}
    with Rig(env_type=game("Shifts"), **REPLAYS | flags) as rig:
        found = composites(collected(rig, 3))
    assert [each.steps.is_good[:, 0].tolist() for each in found] == [[0, 0], [1, 0, 0]]


def test_novelty_is_paid_for_each_agents_own_first_visits():
    flags = REPLAYS | NOVELTY | {"batch_size": 1, "novelty_baseline": 0, "show_episodes": "best"}
    with Rig(env_type=game("Shifts"), **flags) as rig:
        rollouts = collected(rig, 5)
    # Both reach the time 1 or start there, and an agent that terminates reaches nothing new.
    visits = [each.steps.is_first_visit[:, 0].tolist() for each in composites(rollouts)]
    assert visits == [[True, False], [True, True, True]] * 2
    paid = sum(each.batch.reward[..., 1].sum() for each in rollouts)
    episodes = [each for rollout in rollouts for each in rollout.episodes]
    assert sum(each.summary["intrinsic_reward"] for each in episodes) == pytest.approx(paid)
    traced = episodes[0].trace.build().steps.intrinsic[:, 0]
    assert (traced > 0).tolist() == [True, False, True, True, True]


@pytest.mark.quick
@pytest.mark.parametrize("policies", [{}, {"*": "*"}])
def test_each_agent_is_given_its_own_last_action_and_reward(policies):
    flags = REPLAYS | {"history_input": True, "agent_policies": policies, "batch_size": 5}
    with Rig(env_type=game("Shifts"), **flags) as rig:
        (rollout,) = collected(rig, 1)
    late, policy = rollout.composites[-1], len(policies)
    own = [rig.spec.own_observation(policy, x)[TURN] for x in (late.steps.observation, late.beyond)]
    taken = np.eye(2)[late.steps.action.choices[:, policy]]
    expected = np.column_stack([taken, [20 / 21, 30 / 31, 40 / 41]])
    assert_allclose(np.vstack(own), [[0, 0, 0], *expected], rtol=1e-6)


@pytest.mark.quick
def test_a_single_agent_is_a_game_of_one():
    spec = spec_of("CartPole-v1")
    assert spec.of_policy(0) is spec and len(spec.policy_names) == 1
    assert spec.policy_of(spec.blank_observation(3, 2)).tolist() == [[0, 0]] * 3
    joint = spec_of(game("Unequal"))
    joint.actions.form = PolicyForm(is_squashed=True)
    assert joint.of_policy(1).actions.form.is_squashed
    seen = joint.blank_observation(2)
    seen[TURN][1, Turn.POLICY] = 1
    assert joint.policy_of(seen).tolist() == [0, 1]


def test_a_game_trains_tests_and_loads_with_replay_novelty_and_history(train):
    flags = {"novelty": "episodic", "history_input": True, "replay_mean": 1}
    flags |= {"replay_start": 1, "max_timestep": 64, "batch_size": 4, "show_episodes": "best"}
    flags |= {"agent_policies": {"*": "*"}, "replay_sequence_length": 2}
    run = train(env_type=game("Shifts"), save_episode_gif=False, **flags)
    assert "warning" not in train.output and list(run.glob("episodes/*/player.js"))
    last = last_report(run)
    assert last["replay_update_count"] > 0 and last["validation_intrinsic_reward"] > 0
    assert tfrl.load_policy(run, agent="late").act(np.ones(1, np.float32)) in (0, 1)


def test_opponents_moves_count_as_steps_under_episode_return(train):
    flags = {"self_play": True, "self_play_pool_share": 1, "max_episode_steps": 4, "use_GAE": False}
    run = train(env_type=game("Nim"), episode_return=True, max_timestep=96, **flags)
    assert last_report(run)["update_count"] <= 4  # Not the six that 96 own decisions would make.
