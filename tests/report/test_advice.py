"""The report's warnings."""

import numpy as np
import pytest

from tests.support.rig import made_up_run, page_data
from tfrl.report.run_page import Report
from tfrl.runs.folder import RunFolder

FLAT, RISING = [1, 2] * 20, list(range(40))
FALLING_ENTROPY = {"entropy": np.geomspace(0.69, 0.001, 40).tolist()}
DIALS, LOTTERY = (f"tests.support.envs.report:{name}" for name in ("Dials", "Lottery"))
TWENTY_UPDATES = {"max_timestep": 1040, "batch_size": 26, "save_interval_step": 260}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("returns", "metrics", "titles"),
    [
        (FLAT, {"entropy": [0.6] * 40, "kl": [0.01] * 40, "explained_variance": [0.7] * 40}, []),
        (FLAT, FALLING_ENTROPY, ["Entropy collapse"]),
        (RISING, FALLING_ENTROPY, []),
        (RISING[:20] + [0] * 20, FALLING_ENTROPY, ["Entropy collapse"]),
        (RISING, {"kl": [0.01] * 30 + [0.4] * 10}, ["Exploding KL"]),
        (RISING, {"kl": [0.01, 3] + [0.01] * 38}, ["Exploding KL"]),
        (FLAT, {"explained_variance": [-0.1] * 40}, ["The critic explains nothing"]),
        (FLAT, {"explained_variance": [0] * 40, "update_count": [3] * 40}, []),
        (RISING, {"explained_variance": [0] * 40}, []),
        ([0, 1] * 30 + [1] * 300, {"explained_variance": [0] * 360}, []),
        (RISING[:37] + [0] * 3, FALLING_ENTROPY, ["Entropy collapse"]),
        (RISING, {"kl": [0.02] * 40, "kl_max": [2] + [0.03] * 39}, ["Exploding KL"]),
        ([0] * 3, {}, ["No reward seen yet"]),
        ([-200] * 40, {}, ["No reward seen yet"]),
        ([0] * 39 + [1], {}, []),
        (FLAT, {"action_saturation": [0.95] * 40}, ["Saturated actions"]),
        (RISING, {"action_saturation": [0.95] * 40}, []),
        (RISING, {"skipped_steps": [0] * 39 + [2]}, ["Gradients that were not finite"]),
    ],
)
def test_warnings(tmp_path, returns, metrics, titles):
    run = made_up_run(tmp_path / "run", returns, metrics=metrics)
    assert [each["title"] for each in Report(RunFolder(run)).data()["advice"]] == titles


def findings_of(run):
    return {each["title"]: each for each in page_data(run / "index.html")["advice"]}


def test_a_run_with_three_troubles_is_told_of_each(train):
    flags = {"env_type": LOTTERY, "env_kwargs": {"is_continuous": True}, "initial_log_std": 4}
    found = findings_of(train(**flags, **TWENTY_UPDATES))
    assert set(found) == {"A constant input", "Saturated actions", "The critic explains nothing"}
    assert "stuck was always 7" in found["A constant input"]["finding"]
    assert all("--" in each["remedy"] for each in found.values())


def test_a_run_without_rewards_and_one_whose_entropy_collapses_are_told(train):
    assert set(findings_of(train("unpaid", env_type=DIALS, env_kwargs={"pays": 0}))) == {
        "No reward seen yet"
    }
    flags = {"env_type": LOTTERY, "algorithm": "a2c", "learning_rate": 3, "batch_size": 16}
    collapse = findings_of(train(**flags, max_timestep=192, save_interval_step=32))
    assert "--entropy_coefficient" in collapse["Entropy collapse"]["remedy"]
