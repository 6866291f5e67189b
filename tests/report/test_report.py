"""What a run's report holds, and when it is written."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.recorded import MIXED, copy_of, shown
from tests.support.rig import made_up_run, page_data, player_data, rows, write_rows
from tfrl.report.pages import compact
from tfrl.report.player_data import returns_and_td_errors
from tfrl.report.run_page import MAX_VALUE_MAPS, Report
from tfrl.runs.folder import RunFolder
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.training import monitor


def test_long_logs_keep_the_page_small_and_keep_their_spikes(tmp_path):
    run = made_up_run(tmp_path / "run")
    reports = ({"global_step": n, "kl": 7.0 if n == 12_345 else 0.01} for n in range(20_000))
    write_rows(run / "metrics.jsonl", reports)
    write_rows(run / "value_maps.jsonl", [{"global_step": n, "grid": [[n]]} for n in range(500)])
    data = page_data(Report(RunFolder(run)).page())
    assert len(json.dumps(data)) < 100_000 and max(dict(data["metrics"])["kl"]["high"]) == 7
    steps = [each["global_step"] for each in data["valueMaps"]]
    assert (len(steps), steps[0], steps[-1]) == (MAX_VALUE_MAPS, 0, 499)


def test_a_healthy_run_has_its_report_and_no_warning(maze_run):
    data, last = page_data(maze_run / "index.html"), rows(maze_run / "metrics.jsonl")[-1]
    assert data["advice"] == [] and data["last"] == last
    assert {card["name"] for card in data["episodes"]} == {
        each.name for each in maze_run.glob("episodes/*")
    }
    grids = np.array([each["grid"] for each in data["valueMaps"]], float)
    assert grids.shape == (10, 9, 13) and np.isnan(grids[:, 0]).all()
    assert np.nanmean(grids[-1]) > np.nanmean(grids[0]) + 0.1


def test_the_report_follows_training_and_then_tests(train, command, monkeypatch):
    monkeypatch.setattr(monitor, "SECONDS_BETWEEN_REPORTS", 0)
    seen, finish = [], monitor.Monitor.finish

    def look_first(self, has_converged):
        recorder = self._recorder
        recorder._submit(None, lambda: seen.append(page_data(recorder._folder.report)))
        while not seen:
            recorder._thread.join(0.05)
        finish(self, has_converged)

    monkeypatch.setattr(monitor.Monitor, "finish", look_first)
    run = train(max_timestep=64)
    assert seen[0]["last"]["global_step"] in (16, 32, 48)
    assert str(run / "index.html") in train.output
    command("test", log_dir=run, episode_count=2, save_episode_gif=False)
    data = page_data(run / "index.html")
    assert [each["episode_count"] for each in data["tests"]] == [2]
    assert [each["source"] for each in data["episodes"]] == ["test", "test"]


@pytest.mark.parametrize(("pause", "reports", "curves"), [(0, 6, 3), (1e9, 3, 2)])
def test_the_clock_paces_reports_and_pictures(train, monkeypatch, pause, reports, curves):
    drawn = []
    monkeypatch.setattr(monitor, "SECONDS_BETWEEN_REPORTS", pause)
    monkeypatch.setattr(monitor, "SECONDS_BETWEEN_PICTURES", pause)
    monkeypatch.setattr(EpisodeRecorder, "draw_curve", lambda _, title: drawn.append(title))
    run = train(max_timestep=96, save_interval_step=32)  # Six updates, three checkpoints.
    assert (len(rows(run / "metrics.jsonl")), len(drawn)) == (reports, curves)


def test_the_player_knows_what_followed_each_value(train, command):
    run = train(
        env_type="tests.support.envs.basic:Counter",
        env_kwargs={"limit": 6, "terminates": True},
        action_repeat=2,
        gamma=0.5,
        extrinsic_reward_manipulator="scale:2",
        show_episodes="best",
        save_episode_gif=False,
    )
    command("test", log_dir=run, episode_count=1, save_episode_gif=False)
    episodes = shown(run, "")
    assert len(episodes) == 3
    for data in map(player_data, episodes):
        value = data["value"]
        last = 16  # 2 * (5 + 6 / 2)
        assert data["reward"] == [3, 7, 11]
        assert_allclose(data["followed"], [4 + (10 + last / 4) / 4, 10 + last / 4, last], 1e-3)
        assert_allclose(data["surprise"][0], 4 + value[1] / 4 - value[0], 1e-3)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("last_discount", "returns", "errors"),
    [(0, [3, 4, 4], [-5, 0, -4]), (0.5, [4, 6, 8], [-5, 0, 0])],
)
def test_a_truncated_episode_ends_with_the_critics_own_guess(last_discount, returns, errors):
    steps = SimpleNamespace(
        value=[9, 6, 8], discounted_reward=[1, 2, 4], discount=[0.5, 0.5, last_discount]
    )
    assert_allclose(returns_and_td_errors(steps), [returns, errors])


@pytest.mark.quick
def test_numbers_keep_a_few_significant_digits():
    assert compact([123456, -0.00123456, 0, np.inf], 3) == [123000, -0.00123, 0, None]


def test_a_page_of_the_users_own_is_kept(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/index.html").write_text("mine")
    assert (train() / "index.html").read_text() == "mine" and "left alone" in train.output


def test_strange_folders_among_the_episodes_are_left_out(shared_run, tmp_path):
    run = copy_of(shared_run(**MIXED), tmp_path)
    count = len(Report(RunFolder(run)).data()["episodes"])
    for name, text in {"empty": "", "list": "[]", "bare": '{"summary": {}}'}.items():
        (run / "episodes" / name).mkdir()
        (run / "episodes" / name / "episode.json").write_text(text)
    (run / "episodes/notes.txt").write_text("mine")
    assert len(Report(RunFolder(run)).data()["episodes"]) == count > 0
