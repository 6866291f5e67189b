"""What hindsight makes of an environment's compute_reward() and its endings."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.q_values import QRig
from tests.support.rig import QUICK
from tests.support.surveys import env
from tfrl.system.errors import UserError

HINDSIGHT = {"algorithm": "td3", "hindsight": True, "minibatch_size": 200, "batch_size": 40}


def relabelled(**flags):
    with QRig(**HINDSIGHT | flags) as rig:
        return rig.group.replay.draw().trajectory


def test_a_reward_that_reads_info_is_refused_before_training(command, tmp_path):
    flags = QUICK | env("ReadsInfo") | HINDSIGHT
    status, _, errors = command("train", **flags, log_dir=tmp_path / "run")
    assert status == 2 and "info['bump']" in errors
    status, out, _ = command("check", **env("ReadsInfo"))
    assert status == 0 and "info['bump']" in out


def test_info_that_comes_late_is_refused_when_it_is_replayed():
    with pytest.raises(UserError, match=r"reads info\['bump'\]"):
        relabelled(**env("ReadsInfo", at=30))


def test_info_that_never_comes_does_no_harm():
    goals = relabelled(**env("ReadsInfo", key="never given")).observation["desired_goal"]
    assert set(goals[0].flat) == {1, 2, 3, 4, 99}


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_relabelled_success_ends_the_episode_if_real_ones_do(is_dense):
    trajectory = relabelled(**env("EndsAtGoal", is_dense=is_dense))
    reached, goal = (
        trajectory.final_observation[k][0, :, 0] for k in ("achieved_goal", "desired_goal")
    )
    assert trajectory.terminated[0, reached == goal].all() and (goal < 3).any()
    assert_array_equal(np.unique(reached[trajectory.terminated[0] & (reached != goal)]), [3])
