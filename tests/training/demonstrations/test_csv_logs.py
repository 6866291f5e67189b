"""Which rows of a CSV log form an episode, and what its columns mean."""

import gymnasium as gym
import numpy as np
import pytest

from tests.support.rig import spec_of
from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.environment.supervisor import Supervisor
from tfrl.system.errors import UserError
from tfrl.training.demonstrations.source import DemonstrationSource

pytestmark = pytest.mark.quick


class Kiosk(gym.Env):
    """It closes after three steps, in the way that `ending` says."""

    observation_space, action_space = gym.spaces.Box(-1e4, 1e4, (1,)), gym.spaces.Discrete(3)

    def __init__(self, names=("wait", "buy", "sell"), ending="terminated"):
        self._names, self._ending = names, ending

    def get_action_meanings(self):
        return self._names

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self._time += 1
        ends = [self._time == 3 and self._ending == each for each in ("terminated", "truncated")]
        return np.zeros(1, np.float32), 0.0, *ends, {}


@pytest.fixture
def load(tmp_path):
    def run(text, given=None, has_memory=False, **flags):
        """text: rows with a space between them."""
        path = tmp_path / "log.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.replace(" ", "\n").encode())
        spec = spec_of("tests.training.demonstrations.test_csv_logs:Kiosk", **flags)
        config = DemonstrationConfig(str(path), demonstration_format=given or {})
        return DemonstrationSource(config, spec, 1, (), Supervisor(spec.config), has_memory).load()

    return run


def outline(episodes):
    """Each episode's observations, with the final one if it has that, and whether it terminated."""
    return [
        (
            x.observation["observation"][: x.length + x.has_final_observation, 0].tolist(),
            x.terminated[-1],
        )
        for x in episodes
    ]


def actions(episodes):
    return [choice for each in episodes for choice in each.action.choices[:, 0].tolist()]


TWO = [([1, 2], True), ([3, 4], True)]
ENDED = "obs,action,{} 1,0,0 2,0,1 3,0,0 4,0,1"


@pytest.mark.parametrize(
    "name", ["terminals", "dones", "is_terminal", "isDone", "Terminations", "done_flag", "is_last"]
)
def test_a_termination_has_many_names(load, name):
    assert outline(load(ENDED.format(name))) == TWO


@pytest.mark.parametrize("name", ["timeouts", "is_truncated", "TimeLimit.truncated"])
def test_a_truncation_has_many_names(load, name):
    assert outline(load(ENDED.format(name))) == [([1, 2], False), ([3, 4], False)]


@pytest.mark.parametrize(
    "text",
    [
        "env_id,step,obs,action,done 7,0,1,0,0 8,0,3,0,0 7,1,2,0,1 8,1,4,0,1",
        "worker_id,obs,action,done 7,1,0,0 8,3,0,0 7,2,0,1 8,4,0,1",
        "env,episode,obs,action,done 7,1,1,0,0 8,1,3,0,0 7,1,2,0,1 8,1,4,0,1",
        "episode,step,worker_id,obs,action,done a,0,7,1,0,0 a,1,8,2,0,1 b,0,7,3,0,0 b,1,7,4,0,1",
        "step,obs,action,done 1,4,0,1 0,3,0,0 1,2,0,1 0,1,0,0",
        "step,obs,action,done 0,1,0,0 1,2,0,1 2,3,0,0 3,4,0,1",
        "EpisodeID,obs,action,done,weekend a,1,0,0,1 ,2,0,1,0 b,3,0,0,1 ,4,0,1,1",
    ],
    ids=[
        "interleaved",
        "without steps",
        "shared names",
        "a change of staff",
        "newest first",
        "one count",
        "merged cells",
    ],
)
def test_rows_find_their_episodes(load, text):
    assert outline(load(text)) == TWO


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (ENDED.format("fertig"), "line 3.*column 'fertig'.*may mark an episode's end"),
        ("episode,obs,action,over a,1,0,no a,2,0,yes", "column 'over'.*may mark an episode's end"),
        ("till,step,obs,action a,0,1,0 b,0,3,0 a,1,2,0 b,1,4,0", "line 5.*seem to be interleaved"),
        ("till_id,obs,action a,1,0 b,3,0 a,2,0 b,4,0", "'till_id'.*name the column 'episode'"),
        ("date,obs,action 2024-03-02,2,0 2024-03-01,1,0", "line 3.*earlier than the row above"),
        ("t,obs,action 0,1,0 2,2,0 0,3,0", "line 4.*earlier than the row above"),
        ("episode,obs,action,done a,2,0,1 a,1,0,0", "goes on after this row has ended it"),
        ("obs,action,next_s 1,0,5 3,0,4", "may be the next observation"),
        ("obs,action,terminal 1,0,4 2,0,1", "'4' is neither true nor false"),
        ("obs;action 1.250;0 980;1", "'1.250' can be read two ways.*--demonstration_format"),
        ("obs,action 1,buy 2,1", "line 3.*only names, or only indices"),
        ("obs,action 1,buy 2,steal", "'steal' is none of the names wait, buy, sell"),
        ('obs,action,note 1,0,"big 2,0,x" 3,0,y', "line 2: a quote joins"),
        ("obs,action,note\n1,0,да\n".encode("cp1251"), '"encoding" in --demonstration_format'),
    ],
)
def test_a_log_in_doubt_is_refused(load, text, complaint):
    with pytest.raises(UserError, match=complaint):
        load(text)


def test_the_format_settles_it(load):
    assert outline(load("obs;action 1.250;0 980;1", {"decimal": ","})) == [([1250, 980], False)]
    assert outline(load(ENDED.format("rain"), {"ignore": ["rain"]})) == [([1, 2, 3, 4], False)]
    assert actions(load("obs:action 1:2 1:0", {"separator": ":"})) == [2, 0]
    assert actions(load("a,b obs,action 1,2", {"header_line": 2})) == [2]
    text, names = "obs,action\n1,да\n".encode("cp1251"), {"names": ["нет", "да", "?"]}
    assert actions(load(text, {"encoding": "cp1251"}, env_kwargs=names)) == [1]
    with pytest.raises(UserError, match='has no "encodin"'):
        load(text, {"encodin": "cp1251"})


def test_a_column_is_all_names_or_all_indices(load):
    signs = {"env_kwargs": {"names": ["-1", "0", "1"]}}
    assert actions(load("obs,action 1,0 1,1 1,2", **signs)) == [0, 1, 2]
    assert actions(load("obs,action 1,-1 1,0.0 1,1", **signs)) == [0, 1, 2]
    with pytest.raises(UserError, match="may be an action's name or its index"):
        load("obs,action 1,0 1,1", **signs)
    assert actions(load("obs,action 1,0 1,1", {"actions": "names"}, **signs)) == [1, 2]
    assert actions(load("obs,action 1,0 1,1", {"actions": "indices"}, **signs)) == [0, 1]
    letters = {"names": ["a", "A", "None"]}
    assert actions(load("obs,action 1,a 1,A 1,NONE", env_kwargs=letters)) == [0, 1, 2]


SHUFFLED = "state,action,{},terminated 2,0,9,1 3,0,4,0 1,0,2,0 2,0,5,0"


@pytest.mark.parametrize("name", ["next_state", "nextObs", "observation_next", "new_state"])
def test_a_row_that_names_its_successor_may_stand_anywhere(load, name):
    assert outline(load(SHUFFLED.format(name))) == [
        ([2], True),
        ([3, 4], False),
        ([1, 2, 5], False),
    ]


@pytest.mark.parametrize(
    "flags", [{"frame_stack": 2}, {"history_input": True}, {"has_memory": True}]
)
def test_an_agent_that_sees_the_past_refuses_shuffled_rows(load, flags):
    with pytest.raises(UserError, match=r"line 4.*needs whole episodes"):
        load(SHUFFLED.format("next_state"), **flags)
    with pytest.raises(UserError, match=r"line 4.*needs whole episodes"):
        load("step,obs,action,next_obs 2,1,0,2 1,2,0,3 2,4,0,5", **flags)


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_a_lone_done_ends_an_episode_as_the_environment_does(load, ending, limit):
    text = "obs,action,done 1,0,0 2,0,0 3,0,1 4,0,1"
    episodes = load(text, env_kwargs={"ending": ending}, max_episode_steps=limit)
    assert outline(episodes) == [([1, 2, 3], ending == "terminated"), ([4], True)]


def test_unmarked_rows_beyond_the_step_limit_are_refused(load):
    with pytest.raises(UserError, match="longer than the limit of 2 steps"):
        load("obs,action 1,0 2,0 3,0", max_episode_steps=2)
    assert load("step,obs,action 0,1,0 1,2,0 2,3,0", max_episode_steps=2)[0].length == 3


def test_start_up_says_how_each_column_was_read(load, caplog):
    caplog.set_level("INFO", "tfrl")
    load("Obs,Action,dones,clerk 1,0,0,Ann 2,0,1,Bo")
    for line in "Read as observation: Obs", "Read as done: dones", "Ignored: clerk":
        assert line in caplog.text


def test_check_says_how_a_log_is_read(command, tmp_path):
    (tmp_path / "log.csv").write_text("obs,action,dones\n1,0,0\n2,0,1\n")
    flags = {
        "env_type": "tests.training.demonstrations.test_csv_logs:Kiosk",
        "demonstrations": tmp_path / "log.csv",
    }
    assert "Read as done: dones" in command("check", **flags)[1]


def test_a_column_that_is_false_at_the_end_marks_it_or_puts_it_in_doubt(load):
    assert outline(load("obs,action,not_done 1,0,1 2,0,0 3,0,1 4,0,0")) == TWO
    with pytest.raises(UserError, match="true on each episode's last row"):
        load("episode,obs,action,discount 1,1,0,1 1,2,0,0 2,3,0,1 2,4,0,0")


@pytest.mark.parametrize("name", ["obs'", "obs_after"])
def test_further_names_of_the_next_observation(name, load):
    episodes = load(f"obs,action,{name},terminated 7,0,8,0 1,0,2,0")
    assert outline(episodes) == [([7, 8], False), ([1, 2], False)]


@pytest.mark.parametrize(
    ("name", "cells", "complaint"),
    [
        ("batch", "a a a b b b", "tells episodes"),
        ("move", "0 1 2 0 1 2", "count of steps"),
        ("status", "running running done running running done", "episode's end"),
        ("ts", "9 8 7 6 5 4", "earlier"),
        ("order_date", " ".join(f"{day}/03/2024" for day in range(14, 8, -1)), "earlier"),
        ("order_date", " ".join(f"{day}/03/2024" for day in range(9, 15)), None),
        ("lead_time", "3 1 4 1 5 2", None),
        ("time_left", "3.5 2.5 1.5 3.5 2.5 1.5", None),
    ],
)
def test_a_column_puts_the_episodes_in_doubt_by_what_it_holds(name, cells, complaint, load):
    text = f"obs,action,{name} " + " ".join(f"1,0,{cell}" for cell in cells.split())
    if complaint:
        with pytest.raises(UserError, match=complaint):
            load(text)
    assert len(load(text, {"ignore": [name]} if complaint else None)) == 1


def test_a_lone_done_among_shuffled_rows_needs_steps_to_tell_a_time_limit(load):
    limited = {"env_kwargs": {"ending": "none"}, "max_episode_steps": 3}
    rows = "obs,action,next_obs,done{} 5,0,6,0{} 3,0,4,1{} 7,0,8,1{}"
    with pytest.raises(UserError, match="'done' may be the step limit"):
        load(rows.format("", "", "", ""), **limited)
    episodes = load(rows.format(",step", ",0", ",2", ",1"), **limited)
    assert sorted(outline(episodes)) == [([3, 4], False), ([5, 6], False), ([7], True)]
