import csv
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rig import QUICK, as_arguments, made_up_run, page_data, rows, write_rows
from tfrl.report.comparison import estimate, estimate_curve, interquartile_mean
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -50])) == 3.5
    assert interquartile_mean(np.array([1, 2, 9])) == 4


def test_intervals_cover_the_truth_about_as_often_as_they_claim():
    _, low, high = estimate(np.random.default_rng(1).normal(5, 1, (300, 20)))
    assert 0.88 < np.mean((low < 5) & (high > 5)) < 0.99
    assert np.isnan(estimate(np.ones((1, 1))).low).all()


def test_curves_end_with_the_shortest_seed():
    x, (centre, low, high) = estimate_curve([([0, 10], [0, 10]), ([2, 30], [4, 32])])
    assert (x[0], x[-1]) == (2, 10)
    assert_allclose([low, centre, high], [x, x + 1, x + 2])


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.quick
def test_compare_groups_seeds_and_writes_its_files(command, tmp_path):
    for seed, score in enumerate([1, 2, 3, 40]):
        made_up_run(tmp_path / f"a/{seed}", score=score, seed=seed, gif_speed=1 + seed)
        made_up_run(tmp_path / f"b/{seed}", [5, 6, 7, 8], score=-score, seed=seed, gamma=0.5)
    places, output = [str(tmp_path / each) for each in ("a", "b", "a/../a/0")], tmp_path / "out"
    status, out, err = command("compare", *places, output=output)
    assert (status, err) == (0, "") and "Flags that differ: gamma\n" in out and "seed 3: 40" in out
    scores = table(output / "comparison.csv")
    assert [float(row["test_extrinsic_reward"]) for row in scores] == [1, 2, 3, 40, -1, -2, -3, -40]
    assert {(row["gamma"], row["group_iqm"]) for row in scores} == {
        ("0.99", "2.5"),
        ("0.5", "-2.5"),
    }
    ends = {
        (r["group"], r["axis"]): (r["x"], r["iqm"]) for r in table(output / "comparison_curves.csv")
    }
    assert ends["gamma=0.5", "steps"] == ("400.0", "8.0")
    assert ends["gamma=0.99", "time"] == ("8.0", "4.0")
    assert len(page_data(output / "comparison.html")["groups"]) == 2
    assert (output / "comparison.png").read_bytes().startswith(b"\x89PNG")
    for kind, start in {"svg": b"<?xml", "pdf": b"%PDF"}.items():
        command("compare", *places, output=output, figure_format=kind)
        assert (output / f"comparison.{kind}").read_bytes().startswith(start)


def test_compare_warns_and_keeps_text_out_of_formulas(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made_up_run(tmp_path / "=1+1", score=1, env_type="@a$\\frac$")
    made_up_run(tmp_path / "copy", score=1, env_type="@a$\\frac$")
    made_up_run(tmp_path / "longer", max_timestep=800)
    status, _, err = command("compare", ".")
    for warning in (
        "budgets: 400, 800",
        "at 400 of 800",
        "No test score",
        "repeats",
        "environments",
    ):
        assert status == 0 and warning in err
    first, _, untested = table(tmp_path / "comparison/comparison.csv")
    assert first["run"] == "'=1+1" and first["env_type"].startswith("'@")
    assert untested["test_extrinsic_reward"] == ""
    assert "holds no run" in command("compare", "nowhere")[2]
    assert "Name the runs" in command("compare")[2]


def test_seeds_stop_together_finish_later_and_are_tested_together(command, train, tmp_path):
    parent = tmp_path / "seeds"
    flags = QUICK | {"log_dir": parent, "seeds": "1,2", "max_timestep": 10**6, "gamma": 0.5}
    arguments = [sys.executable, "train.py", *as_arguments(flags)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and len(list(parent.glob("*/metrics.jsonl"))) < 2:
                time.sleep(0.1)
            assert "Another process" in command("train", **flags)[2]
        finally:
            process.send_signal(signal.SIGINT)
        assert "seed 2: Saved at step" in process.stdout.read() and process.wait() == 130
    reached = [Checkpoints(RunFolder(parent / f"seed_{seed}")).steps()[-1] for seed in (1, 2)]
    assert "--seeds=1,2" in command("train", log_dir=parent)[2]

    budget = max(reached) + 32
    again = {"log_dir": parent, "seeds": "1,2,3", "max_timestep": budget}
    assert "--resume" in command("train", **again)[2]
    status, out, err = command("train", resume=True, **again)
    assert status == 0 and f"seed 1: Resuming at step {reached[0]:,}" in out, err
    assert read_stored(RunFolder(parent / "seed_3")).config.returns.gamma == 0.5
    alone = Checkpoints(RunFolder(train(seed=3, gamma=0.5, max_timestep=budget))).latest().weights
    for name, weight in Checkpoints(RunFolder(parent / "seed_3")).latest().weights.items():
        assert_array_equal(weight, alone[name])
    assert command("train", **again)[1].count("is finished") == 3

    assert command("test", log_dir=parent, episode_count=2, show_episodes="none")[0] == 0
    (group,) = page_data(parent / "index.html")["groups"]
    for seed, run in enumerate(group["runs"], 1):
        (line,) = rows(parent / f"seed_{seed}/test_statistics.log")
        assert (run["seed"], run["test"]["extrinsic_reward"]) == (seed, line["extrinsic_reward"])
    assert seed == 3 and "Name one" in command("export", log_dir=parent)[2]


@pytest.mark.parametrize("fault", ["raise", "exit"])
def test_one_seeds_failure_leaves_the_others(command, tmp_path, fault):
    unlucky = {"env_type": "tests.support.envs.basic:Unlucky", "env_kwargs": {"fault": fault}}
    status, _, err = command("train", log_dir=tmp_path, seeds="1,2", **QUICK | unlucky)
    cause = "the simulator broke" if fault == "raise" else "status 7"
    assert status == 1 and "seed 2: " in err and cause in err
    assert Checkpoints(RunFolder(tmp_path / "seed_1")).latest().progress["is_finished"]


def test_a_test_on_another_environment_is_no_final_score(command, tmp_path):
    changed = {"global_step": 400, "extrinsic_reward": 99, "episode_count": 500}
    changed["settings"] = {"env_kwargs": {"gravity": 0}}
    for name, score in (("both", 1), ("only", None)):
        write_rows(
            made_up_run(tmp_path / name, score=score) / "test_statistics.log", [changed], "a"
        )
    _, out, err = command("compare", str(tmp_path), output=tmp_path / "out")
    assert "seed 1: 1, seed 1: 99" in out and err.count("another environment") == 1
