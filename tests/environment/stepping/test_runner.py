"""One environment's repeats and stacked frames."""

import numpy as np
import pytest

from tests.support.envs.basic import Base
from tests.support.rig import Rig, spec_of
from tests.support.surveys import env
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


def test_repeat_filler_replaces_the_repeated_action():
    runner = EnvRunner(
        spec_of("tests.support.envs.basic:Counter", action_repeat=3, repeat_filler="0"), "it"
    )
    runner.reset(EpisodeStart(1))
    runner.step(1)
    assert runner.env.actions == [1, 0, 0]
    rig = Rig(env_type="tests.support.layers:CounterWorld", action_repeat=3, repeat_filler="2")
    assert {episode.summary["last_action"] for episode in rig.collect().episodes} == {2}


def test_an_action_that_is_changed_in_place_is_repeated_and_shown_as_chosen():
    spec = spec_of(**env("ScalesAction"), action_repeat=3, history_input=True)
    runner = EnvRunner(spec, "it")
    runner.reset(EpisodeStart(0))
    assert runner.step(np.float32([0.5])).step_rewards == [5, 5, 5]
    assert runner.observation["#context"][0] == 0.5


def test_frame_stack_restarts_with_each_episode():
    trajectory = (
        Rig(env_type="tests.support.envs.basic:Counter", frame_stack=2).collect().batch.trajectory
    )
    assert trajectory.observation["observation"][:4, 0, :, 0].tolist() == [
        [0, 0],
        [0, 1],
        [1, 2],
        [0, 0],
    ]
    assert trajectory.final_observation["observation"][2, 0, :, 0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("method", "result", "complaint"),
    [
        ("reset", np.zeros(1), r"reset\(\) must return \(observation, info\)"),
        ("act", ("much", False), "at step 1: .* reward must be one number, not 'much'"),
        ("act", ([1, 2], False), "reward must be one number"),
        ("observe", [0, 0], r"declares shape \(1,\): its shape is \(2,\)"),
    ],
)
def test_a_result_of_the_wrong_form_is_named(method, result, complaint):
    env = Base()
    setattr(env, method, lambda *_, **__: result)
    runner = EnvRunner(spec_of("tests.support.envs.basic:Base"), "it", env=env)
    with pytest.raises(UserError, match=complaint):
        runner.reset(EpisodeStart(0))
        runner.step(0)


def test_a_filler_outside_the_action_space_is_refused():
    for filler in ("2", "left"):
        with pytest.raises(UserError, match="must be JSON for an action in Discrete"):
            spec_of("tests.support.envs.basic:Counter", action_repeat=2, repeat_filler=filler)
