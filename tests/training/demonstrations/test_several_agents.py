"""Demonstrations of several agents: each is one agent's own trajectory, in the joint spaces."""

import minari
import numpy as np
import pytest
from optree import tree_map

import tfrl
from tests.support.game_runs import PERFECT, UNSEEN, game, solved_nim
from tests.support.rig import Rig
from tests.training.demonstrations.loading import assert_same, from_text, load
from tfrl.algorithms.learning.demonstration_samples import make_demonstration_store
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.runs.demonstrations_file import read_demonstrations
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError
from tfrl.training.demonstrations.cloning import split_episodes

RULES = "tests.support.game_rules"
FIRST, UNEQUAL = f"{RULES}:first_option", f"{RULES}:UNEQUAL"
SEPARATE = {"agent_policies": {"*": "*"}}
CLONES = {"algorithm": "bc", "compilation": "graph", "hidden_sizes": "16", "learning_rate": 0.02}
CLONES |= {"max_timestep": 600, "cloning_patience": 2, "minibatch_size": 32}

SHIFTS = """episode,step,agent,observation,action,reward,terminated
1,0,early,0,0,1,0
,1,early,1,0,2,1
,2,late,1,0,20,0
,3,Late,2,0,30,0
,4,late,3,0,40,0
,5,late,4,,,
"""
NIM = """episode,step,player,pile,action,reward,terminated
1,0,first,4,1,0,0
1,1,second,3,1,-1,1
1,2,first,2,2,1,1
"""


def decisions(episodes):
    """Without what follows a termination, which nothing reads."""
    return [
        each._replace(
            observation=tree_map(lambda values: values[:-1], each.observation),
            mask=each.mask[:-1],
            has_final_observation=True,
        )
        if each.terminated[-1]
        else each
        for each in episodes
    ]


@pytest.mark.quick
def test_each_agent_has_its_own_observations_rewards_and_ending():
    early, late = load(FIRST, game("Shifts"), 1, **SEPARATE)
    assert early.step_rewards[:, 0].tolist() == [1, 2] and early.terminated.tolist() == [0, 1]
    assert late.step_rewards[:, 0].tolist() == [20, 30, 40] and not late.terminated.any()
    assert late.observation["late/observation"][:, 0].tolist() == [1, 2, 3, 4]
    assert late.observation[TURN][:, Turn.POLICY].all() and late.active.tolist() == [[0, 1]] * 3


@pytest.mark.quick
def test_a_loser_is_paid_for_its_last_move_and_every_agent_is_held_out():
    episodes = load(PERFECT, game("Nim"), 10)
    assert [each.step_rewards[:, 0].tolist() for each in episodes[9:11]] == [[0, 1], [-1]]
    held_out = split_episodes(episodes, 0.1)[1]
    assert [each.observation[TURN][0, Turn.AGENT] for each in held_out] == [0, 1]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "rule", "flags"),
    [
        ("Shifts", "random", {"frame_stack": 2, "history_input": True} | SEPARATE),
        ("Unequal", UNEQUAL, {}),
        ("Nim", "random", SEPARATE),
    ],
)
def test_a_recording_equals_the_rules_own_play(command, tmp_path, name, rule, flags):
    given = {"env_type": game(name), "rule": rule, "output": tmp_path, "episode_count": 3}
    assert command("record", **given)[::2] == (0, "")
    assert {int(x.infos["agent"][0]) for x in minari.MinariDataset(tmp_path / "data")} == {0, 1}
    read, played = load(tmp_path, game(name), **flags), load(rule, game(name), 3, **flags)
    assert_same(decisions(read), decisions(played))


@pytest.mark.quick
@pytest.mark.parametrize("flags", [{}, SEPARATE])
def test_a_truncated_agent_without_a_legal_move_bootstraps_under_its_last_mask(flags):
    """PettingZoo's board games allow nothing to an agent whose turn it is not."""
    rig = Rig(env_type=game("Nim"), algorithm="dqn", validation_opponents="none", **flags)
    episode = load(PERFECT, game("Nim"), 1, **flags)[0]
    episode.terminated[-1] = False
    episode.mask[-1, rig.spec.lineup.columns[0].logits] = False
    store = make_demonstration_store([episode], rig.config, rig.spec)
    assert store.storage.steps.final_mask[episode.length - 1].tolist() == episode.mask[-2].tolist()


@pytest.mark.quick
def test_a_step_cap_keeps_the_decisions_whose_reward_is_known(command, tmp_path):
    given = {"rule": FIRST, "output": tmp_path, "episode_count": 1, "episode_step_cap": 4}
    assert command("record", env_type=game("Shifts"), **given)[0] == 0
    _, late = load(tmp_path, game("Shifts"))
    assert late.step_rewards.tolist() == [[20]] and not late.terminated.any()
    assert late.observation["observation"].tolist() == [[1], [2]]
    with pytest.raises(UserError, match="--central_critic reads the environment's state"):
        load(tmp_path, game("Unequal"), central_critic=True)


@pytest.mark.quick
@pytest.mark.parametrize("flags", [{}, SEPARATE | {"history_input": True}])
def test_a_csv_log_equals_the_rules_own_play(tmp_path, flags):
    read = from_text(tmp_path, SHIFTS, game("Shifts"), **flags)
    assert_same(decisions(read), decisions(load(FIRST, game("Shifts"), 1, **flags)))


@pytest.mark.quick
def test_unequal_agents_fill_only_their_own_columns(tmp_path):
    text = (
        "episode,agent,obs_0,obs_1,action,terminated\n7,picker,1,,1,1\n7,turner,99.5,100,-0.5,1\n"
    )
    picker, turner = from_text(tmp_path, text, game("Unequal"))
    assert picker.action.choices.tolist() == [[1]] and picker.active.tolist() == [[1, 0]]
    assert turner.action.numbers.tolist() == [[-0.5]] and turner.active.tolist() == [[0, 1]]
    assert turner.observation["turner/observation"][0].tolist() == [99.5, 100]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("player", "who", "need a column agent"),
        ("second", "third", "line 3.*'third' is none of the names first, second"),
        ("second", "", "line 3.*names no agent"),
        ("episode", "number", "needs a column 'episode'"),
        ("terminated", "done", "does not tell an end from a time limit"),
        ("-1,1", "0,0", "line 3.*'second' has no row that ends its part"),
        ("1,0,first", "1,2,first", "does not follow step 2"),
    ],
)
def test_a_log_that_leaves_an_agents_part_in_doubt_is_refused(tmp_path, old, new, message):
    assert [each.length for each in from_text(tmp_path, NIM, game("Nim"))] == [2, 1]
    with pytest.raises(UserError, match=message):
        from_text(tmp_path, NIM.replace(old, new), game("Nim"))


def test_separate_policies_clone_their_own_rules(train):
    run = train(env_type=game("Unequal"), demonstrations=UNEQUAL, demonstration_count=40, **CLONES)
    assert "the same choices in 100.0%" in train.output
    picker, turner = (tfrl.load_policy(run, agent=each) for each in ("picker", "turner"))
    assert [picker.act(cue, [1, 1, 0]) for cue in (0, 1)] == [0, 1]
    assert turner.act(np.float32([99.5, 100])) == pytest.approx([-0.5], abs=0.1)


def test_a_clone_with_memory_learns_each_agents_cue_with_dagger(train):
    flags = {"network_has_internal_state": True, "recurrent_size": 8, "dagger_rounds": 1}
    flags |= {"demonstrations": f"{RULES}:Remember", "demonstration_count": 20}
    run = train(env_type=game("Recall"), **CLONES, **flags)
    assert "DAgger round 1: 80 new decisions" in train.output
    assert tfrl.test(run, UNSEEN | {"episode_count": 16}).mean_return == 2


def test_ppo_starts_from_a_runs_moves_against_the_validations_opponents(
    shared_run, train, tmp_path
):
    flags = {"env_type": game("Nim"), "env_kwargs": {"pile": 0}, "self_play": True}
    flags |= {"demonstrations": solved_nim(shared_run, tmp_path / "nim"), "cloning_patience": 1}
    run = train(**flags, demonstration_count=60, compilation="graph")
    turns = np.array([x.observation[TURN][0] for x in read_demonstrations(RunFolder(run))])
    assert not turns[:, Turn.IS_OPPONENT].any() and 30 < len(turns) <= 60
    policy = tfrl.load_policy(run)
    seen = ({"pile": pile, "action_mask": np.int8([1, 1])} for pile in (2, 4, 5, 7))
    assert [policy.act(each) for each in seen] == [2, 1, 2, 1]
