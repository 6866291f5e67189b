"""`tfrl compare`."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.rig import made_up_run, page_data, write_rows
from tfrl.report.comparison import estimate, estimate_curve, interquartile_mean


@pytest.mark.quick
def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -50])) == 3.5
    assert interquartile_mean(np.array([1, 2, 9])) == 4


@pytest.mark.quick
def test_intervals_cover_the_truth_about_as_often_as_they_claim():
    _, low, high = estimate(np.random.default_rng(1).normal(5, 1, (300, 20)))
    assert 0.88 < np.mean((low < 5) & (high > 5)) < 0.99
    assert np.isnan(estimate(np.ones((1, 1))).low).all()


@pytest.mark.quick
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


def test_a_test_on_another_environment_is_no_final_score(command, tmp_path):
    changed = {"global_step": 400, "extrinsic_reward": 99, "episode_count": 500}
    changed["settings"] = {"env_kwargs": {"gravity": 0}}
    for name, score in (("both", 1), ("only", None)):
        write_rows(
            made_up_run(tmp_path / name, score=score) / "test_statistics.log", [changed], "a"
        )
    _, out, err = command("compare", str(tmp_path), output=tmp_path / "out")
    assert "seed 1: 1, seed 1: 99" in out and err.count("another environment") == 1
