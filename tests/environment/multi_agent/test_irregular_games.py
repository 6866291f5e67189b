"""Games that are long, or that bend PettingZoo's conventions, and the ids of its registry."""

import pettingzoo
import pytest

from tests.environment.turns import decisions
from tests.support.envs.games import Nim, Twins
from tests.support.rig import Rig, spec_of
from tfrl.commands.startup.games import fit_to_game
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.environment.probe import describe
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick
BOTH = ["ann", "bob"]
PARALLEL, AEC = (
    "tests.support.envs.irregular_games:ParallelScript",
    "tests.support.envs.irregular_games:AecScript",
)


def learned_from(env_type, arguments, **flags):
    """Ann's decisions, as (time, reward, ending, next time), and her returns."""
    flags |= {"environment_count": 1, "batch_size": 12, "env_kwargs": arguments}
    with Rig(env_type=env_type, **flags) as rig:
        collected = rig.collect()
    batch = collected.batch
    is_ann = batch.trajectory.observation[TURN][..., Turn.AGENT] == 0
    own = batch.trajectory._replace(steps=batch.trajectory.steps * is_ann)
    found = set(decisions(batch._replace(trajectory=own)))
    # The rollout's end cuts a run where the episode goes on.
    found -= {(time, reward, "cut", then) for time, reward, how, then in found if how == "on"}
    return found, {each.summary["return_ann"] for each in collected.episodes}


@pytest.mark.parametrize("env_type", [PARALLEL, AEC])
def test_an_agent_that_sits_out_unflagged_goes_on_when_it_returns(env_type):
    script = [
        {"listed": ["bob"], "paid": {"ann": 1}},
        {"paid": {"ann": 2}, "next": "bob"},
        {"listed": BOTH},
        {"ended": BOTH, "paid": {"ann": 4}},
    ]
    expected = {(0, 3, "on", 3), (3, 4, "end", None)}
    assert learned_from(env_type, {"script": script}) == (expected, {7})


@pytest.mark.parametrize("env_type", [PARALLEL, AEC])
def test_an_agent_that_is_dropped_for_good_has_terminated(env_type):
    script = [{"listed": ["bob"], "paid": {"ann": -1}}, {"cut": ["bob"], "next": "bob"}]
    assert learned_from(env_type, {"script": script}) == ({(0, -1, "end", None)}, {-1})


@pytest.mark.parametrize("env_type", [PARALLEL, AEC])
def test_a_time_limit_is_no_ending_for_an_agent_that_comes_and_goes(env_type):
    away, back = {"listed": ["bob"], "paid": {"ann": 1}}, {"listed": BOTH}
    script = [away, back, away, {"cut": ["bob"], "next": "bob"}]
    expected = {(0, 1, "on", 2), (2, 1, "cut", 2)}
    assert learned_from(env_type, {"script": script}) == (expected, {2})


@pytest.mark.parametrize("env_type", [PARALLEL, AEC])
@pytest.mark.parametrize(("flag", "ending"), [("ended", ("end", None)), ("cut", ("cut", 1))])
def test_a_flag_for_all_ends_the_episode(env_type, flag, ending):
    script = [{flag: ["__all__"], "paid": {"ann": 2}}]
    assert learned_from(env_type, {"script": script}) == ({(0, 2, *ending)}, {2})


@pytest.mark.parametrize(("env_type", "arguments"), [(PARALLEL, {}), (AEC, {"removes": False})])
def test_an_agent_that_is_done_may_stay_listed(env_type, arguments):
    script = [
        {"ended": ["ann"], "paid": {"ann": 2}},
        {"seen": ["bob"]},
        {"seen": ["bob"], "ended": ["bob"]},
    ]
    assert learned_from(env_type, {"script": script} | arguments) == ({(0, 2, "end", None)}, {2})


@pytest.mark.parametrize("env_type", [PARALLEL, AEC])
def test_a_reward_after_leaving_goes_to_the_last_decision(env_type):
    leaves = {"ended": ["ann"], "paid": {"ann": 1}, "next": "ann", "seen": ["bob"]}
    script = [leaves, {"paid": {"ann": 2}, "next": "bob", "seen": ["bob"]}]
    script.append({"paid": {"ann": 4}, "ended": ["bob"], "next": "bob", "seen": []})
    assert learned_from(env_type, {"script": script}) == ({(0, 7, "end", None)}, {7})


def test_late_rewards_that_random_play_missed_count_from_the_first_on():
    with Rig(env_type="tests.support.envs.irregular_games:RarelyLate", environment_count=1) as rig:
        rewards = [each[1] for each in decisions(rig.collect().batch) if each[2] == "end"]
    assert rewards[:2] == [0, 0] and rewards[2:6] == [5, 0, 5, 0]


def test_accounts_that_count_from_the_start_pay_each_reward_once():
    script = [{"paid": {"ann": 1}}, {}, {"paid": {"ann": 1}}, {}, {}, {"ended": BOTH}]
    expected = {(0, 1, "on", 2), (2, 1, "on", 4), (4, 0, "end", None)}
    assert learned_from(AEC, {"script": script, "resets_accounts": False}) == (expected, {2})


@pytest.mark.parametrize(
    ("env_type", "arguments", "message"),
    [
        (
            AEC,
            {"script": [{"paid": {"ann": 1}}, {"ended": BOTH}], "accumulates": False},
            r"_accumulate_rewards\(\). It gave ann 0, where `rewards` added up to 1",
        ),
        (PARALLEL, {"script": [{"cut": BOTH, "seen": []}]}, "got no last observation"),
        (PARALLEL, {"script": [{"seen": []}]}, "Give one to each agent that is to act"),
    ],
)
def test_what_has_no_right_reading_is_refused_with_a_remedy(env_type, arguments, message):
    with pytest.raises(UserError, match=message):
        learned_from(env_type, arguments)


@pytest.mark.parametrize(
    ("rounds", "outcomes", "flags", "metric"),
    [
        (301, [(1, -1), (-1, 1)], {}, "rating"),
        (20_000, [(1, -1)], {"max_episode_steps": 10}, "extrinsic_reward"),
        (2000, [(1, -1)], {}, "rating"),
        (50, [(0, 0)] * 20 + [(1, -1)], {}, "rating"),
        (50, [(1, 0), (0, 1), (0.5, 0.5)], {}, "rating"),
        (301, [(1, -1), (-1, 1), (1, 1)], {}, "extrinsic_reward"),
        (5, [(1, 0)], {}, "extrinsic_reward"),
        (5, [(1, 0), (2, 0)], {"self_play": True}, "rating"),
        (5, [(1, 1), (2, 2)], {"self_play": True}, "extrinsic_reward"),
    ],
)
def test_a_game_is_rated_where_its_return_says_nothing(rounds, outcomes, flags, metric):
    flags = flags | {"env_type": "tests.support.envs.irregular_games:Marathon"}
    resolved = resolve(flags | {"env_kwargs": {"rounds": rounds, "outcomes": outcomes}})
    spec = describe(resolved.config.agent.environment, "float32")
    assert fit_to_game(resolved, flags, spec).config.checkpoints.best_metric == metric


@pytest.mark.parametrize("env_type", ["mpe/simple-v3", "mpe2.simple_v3:parallel_env"])
@pytest.mark.parametrize("limit", [3, 30])
def test_a_step_limit_replaces_the_games_own(env_type, limit):
    with Rig(env_type=env_type, max_episode_steps=limit, batch_size=30) as rig:
        assert {each.summary["step"] for each in rig.collect().episodes} == {limit}


def test_games_are_found_by_their_registered_ids(monkeypatch):
    for name in ("classic/connect_four-v3", "classic/connect_four_v3"):
        assert spec_of(name).roster.is_zero_sum
    assert len(spec_of("mpe/simple_spread-v4", env_kwargs={"N": 2}).roster.agents) == 2
    entry = pettingzoo.EnvSpec("Nim-v0", Nim)
    monkeypatch.setitem(pettingzoo.aec_registry, entry.id, entry)
    assert spec_of("tests.support.envs.games:Nim-v0").roster.agents == Nim.possible_agents
    with pytest.raises(UserError, match="Did you mean classic/connect_four-v3"):
        spec_of("classic/connect_four")


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("reset", lambda *_, **__: {}, r"reset\(\) must return \(observations, infos\)"),
        ("step", lambda *_: ({},) * 4, r"step\(\) must return \(observations, rewards"),
        ("step", lambda *_: ({}, {"eve": 1}, {}, {}, {}), "'eve' is not among possible_agents"),
        ("step", lambda *_: ({}, {0: [1, 2]}, {}, {}, {}), "reward must be one number"),
        ("action_space", None, r"action_space\(agent\) must return a Gymnasium space"),
        ("possible_agents", (0, 1, "1"), "have the same name"),
    ],
)
def test_a_game_that_breaks_the_interface_is_told_how(name, value, complaint, monkeypatch):
    monkeypatch.setattr(Twins, name, value)
    with pytest.raises(UserError, match=complaint):
        spec_of("tests.support.envs.games:Twins")
