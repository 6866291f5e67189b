"""The history input: the last action and reward."""

import pytest

from tests.support.agents import last_report
from tests.support.rig import Rig
from tfrl.spaces.context import CONTEXT


@pytest.mark.parametrize(
    "flags",
    [
        {"env_backend": "graph"},
        {"env_backend": "gymnasium"},
        {"use_vector_form": False, "env_backend": "gymnasium"},
    ],
    ids=str,
)
def test_the_history_is_the_last_action_and_reward_of_the_same_episode(flags):
    with Rig(env_type="CartPole-v1", history_input=True, max_episode_steps=3, **flags) as rig:
        trajectory = rig.collect().batch.trajectory
    is_live = trajectory.steps[:, 0] > 0
    seen, action = (
        trajectory.observation[CONTEXT][is_live, 0],
        trajectory.action.choices[is_live, 0, 0],
    )
    expected = [[1 - each, each, 0.5] for each in action]
    assert seen[:5].tolist() == [[0, 0, 0], *expected[:2], [0, 0, 0], expected[3]]
    assert trajectory.final_observation[CONTEXT][2, 0].tolist() == expected[2]


def test_the_history_lets_an_agent_alternate(train):
    flags = {"compilation": "graph", "max_timestep": 960, "learning_rate": 0.03, "gamma": 0.5}
    flags |= {"environment_count": 8}
    folder = train(
        env_type="tests.support.envs.basic:Alternate", history_input=True, epoch_count=4, **flags
    )
    assert last_report(folder)["validation_extrinsic_reward"] == 10
