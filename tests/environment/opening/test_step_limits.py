"""The step limits of registries and factories, and those that flags give."""

import pytest

from tests.support.rig import Rig, spec_of
from tests.support.surveys import env, task
from tfrl.environment.contract.survey import Neighbours, survey
from tfrl.runs.migrations import migrated
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


def test_max_episode_steps_limits_an_unregistered_environment():
    episodes = (
        Rig(env_type="tests.support.envs.basic:Endless", max_episode_steps=4).collect().episodes
    )
    assert [episode.summary["step"] for episode in episodes] == [4] * 4


@pytest.mark.parametrize("limit", [0, -2, 2.5, "9"])
def test_a_step_limit_that_means_nothing_is_refused(limit):
    with pytest.raises(UserError, match="-1 for no limit"):
        spec_of("CartPole-v1", env_kwargs={"max_episode_steps": limit})


@pytest.mark.parametrize(("given", "limit"), [(None, 10), (4, 4), (40, 40)])
def test_the_step_limit_replaces_that_of_a_factory(given, limit):
    spec = spec_of(**task("limited"), max_episode_steps=given)
    assert spec.step_limit == len(survey(spec, Neighbours.NONE).recording.outcome) - 1 == limit


def test_a_stored_run_keeps_the_limit_of_its_factory():
    stored = migrated(task("limited") | {"max_episode_steps": 40})
    assert not stored["lift_step_limits"] and spec_of(**stored).step_limit == 10


def test_gyms_old_mark_of_a_time_limit_truncates():
    with Rig(**env("PortedFromGym")) as rig:
        trajectory = rig.collect().batch.trajectory
    assert trajectory.truncated[4].all() and not trajectory.terminated.any()
