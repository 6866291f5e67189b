"""The report names the flags, and plots the values, that a run's algorithm and features have."""

import numpy as np
import pytest

from tests.support.rig import (
    made_up_run,
)
from tfrl.report.player_actions import _q_plot
from tfrl.report.run_page import Report
from tfrl.runs.folder import RunFolder


def test_the_reports_advice_names_flags_that_dqn_has(tmp_path):
    run = made_up_run(tmp_path / "run", returns=[0] * 12, algorithm="dqn")
    (advice,) = Report(RunFolder(run)).data()["advice"]
    assert "--epsilon_decay_steps" in advice["remedy"] and "intrinsic" not in advice["remedy"]


def test_the_player_keeps_the_options_that_come_nearest_the_best():
    values = np.tile(np.arange(10.0), (3, 1))
    values[0, 0], values[:, 8] = 99, np.nan
    plot = _q_plot(values, np.array([0, 9, 1]), list("abcdefghij"))
    assert "".join(plot["options"]) == "acdefghj" and plot["optionsLeftOut"] == 2
    assert plot["takenValue"] == [99, 9, 1]


@pytest.mark.parametrize("is_on", [False, True])
def test_advice_on_a_missing_reward_knows_whether_novelty_is_on(tmp_path, is_on):
    metrics = {"explained_variance": [-1] * 30}
    folder = made_up_run(tmp_path / "run", [0] * 30, metrics=metrics, intrinsic_reward=is_on)
    no_reward, *others = Report(RunFolder(folder)).data()["advice"]
    assert ("--novelty=episodic" in no_reward["remedy"], len(others)) == (not is_on, not is_on)
