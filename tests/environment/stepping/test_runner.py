"""One environment's repeats and stacked frames."""

import numpy as np
import pytest

from tests.support.rig import Rig, spec_of
from tests.support.surveys import env
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.stepping.runner import EnvRunner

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
