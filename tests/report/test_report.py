import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.rig import made_up_run, page_data, player_data, rows, write_rows
from tfrl.report.run_page import MAX_VALUE_MAPS, Report
from tfrl.runs.folder import RunFolder
from tfrl.stats import digest
from tfrl.stats.digest import Digest
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.training import monitor


def small_digest(folder):
    return Digest(folder / ".digest_log.npz", lambda: [folder / "log"], bins=8)


def test_a_digest_read_in_pieces_equals_the_whole_log(tmp_path, monkeypatch):
    monkeypatch.setattr(digest, "_CHUNK_BYTES", 200)
    monkeypatch.setattr(digest, "_WORTH_CACHING_BYTES", 1)
    for seed in range(20):
        generator = np.random.default_rng(seed)
        steps, values = np.cumsum(generator.integers(0, 40, 60)), generator.normal(0, 5, 60)
        given = [{"global_step": int(s), "x": v} for s, v in zip(steps, values, strict=True)]
        text = "".join(json.dumps(row) + "\n" for row in given)
        for end in (*np.sort(generator.integers(len(text), size=4)), len(text)):
            (tmp_path / "log").write_text(text[:end])
            found = small_digest(tmp_path).refresh()
            found.save()
        places = steps // next(2**k for k in range(20) if steps[-1] < 8 * 2**k)
        groups = [values[places == place] for place in np.unique(places)]
        expected = [[f(each) for each in groups] for f in (np.mean, np.std, min, max, len)]
        assert_allclose(found.series("x")[1:], expected, atol=1e-6)
        assert found.last == given[-1]


def test_a_cache_spares_the_reading_and_a_damaged_one_is_ignored(tmp_path, monkeypatch):
    write_rows(tmp_path / "log", [{"global_step": n, "x": n} for n in range(50_000)])
    small_digest(tmp_path).refresh().save()
    with monkeypatch.context() as patch:
        patch.setattr(digest, "_rows", None)
        assert small_digest(tmp_path).refresh().series("x").rows.sum() == 50_000
    (tmp_path / ".digest_log.npz").write_bytes(b"PK torn")
    assert small_digest(tmp_path).refresh().series("x").high.max() == 49_999


def test_a_digest_skips_what_is_not_a_number(tmp_path):
    lines = ['{"global_step":1,"x":2,"y":"a"}', '{"global_st', "[]", '{"x":5}', "", "\xff"]
    lines += ['{"global_step":-1,"x":9}', '{"global_step":2,"x":null,"y":[1]}']
    (tmp_path / "log").write_bytes("\r\n".join([*lines, ""]).encode("latin-1"))
    found = small_digest(tmp_path).refresh()
    assert found.series("x").mean.tolist() == [2] and found.fields == ["global_step", "x"]


def test_long_logs_keep_the_page_small_and_keep_their_spikes(tmp_path):
    run = made_up_run(tmp_path / "run")
    reports = ({"global_step": n, "kl": 7.0 if n == 61_234 else 0.01} for n in range(100_000))
    write_rows(run / "metrics.jsonl", reports)
    write_rows(run / "value_maps.jsonl", [{"global_step": n, "grid": [[n]]} for n in range(500)])
    data = page_data(Report(RunFolder(run)).page())
    assert len(json.dumps(data)) < 100_000 and max(dict(data["metrics"])["kl"]["high"]) == 7
    steps = [each["global_step"] for each in data["valueMaps"]]
    assert (len(steps), steps[0], steps[-1]) == (MAX_VALUE_MAPS, 0, 499)


FLAT, RISING = [1, 2] * 20, list(range(40))
FALLING_ENTROPY = {"entropy": np.geomspace(0.69, 0.001, 40).tolist()}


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
    command("test", log_dir=run, episode_count=2)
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


def test_maps_keep_their_axes_and_lose_undone_steps_on_resuming(train):
    flags = {"show_episodes": "best", "save_episode_gif": False, "save_interval_step": 16}
    run = train(env_type="tests.support.envs.basic:Mixed", heatmap_dimensions="18,20", **flags)
    (run / "checkpoints/step_000000032.npz").unlink()
    train(
        env_type="tests.support.envs.basic:Mixed",
        max_timestep=48,
        resume=True,
        heatmap_dimensions="",
        **flags,
    )
    maps = rows(run / "value_maps.jsonl")
    assert [each["global_step"] for each in maps] == [16, 32, 48]
    cards = page_data(run / "index.html")["episodes"]
    assert {card["step"] for card in cards if card["source"] == "undone"} == {32}
    assert all(each["dimensions"] == [18, 20] for each in maps)
    assert [each["global_step"] for each in rows(run / "validations.jsonl")] == [16, 32, 48]


@pytest.mark.parametrize("terminates", [True, False])
def test_the_player_knows_what_followed_each_value(train, command, terminates):
    run = train(
        env_type="tests.support.envs.basic:Counter",
        env_kwargs={"limit": 6, "terminates": terminates},
        action_repeat=2,
        gamma=0.5,
        extrinsic_reward_manipulator="scale:2",
        show_episodes="best",
        save_episode_gif=False,
    )
    command("test", log_dir=run, episode_count=1, save_episode_gif=False)
    episodes = list(run.glob("episodes/*"))
    assert len(episodes) == 3
    for data in map(player_data, episodes):
        value = data["value"]
        last = 16 if terminates else value[2]  # 2 * (5 + 6 / 2), or the critic's own guess.
        assert data["reward"] == [3, 7, 11]
        assert_allclose(data["followed"], [4 + (10 + last / 4) / 4, 10 + last / 4, last], 1e-3)
        assert_allclose(data["surprise"][0], 4 + value[1] / 4 - value[0], 1e-3)


def test_a_page_of_the_users_own_is_kept(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/index.html").write_text("mine")
    assert (train() / "index.html").read_text() == "mine" and "left alone" in train.output


def test_strange_folders_among_the_episodes_are_left_out(maze_run, tmp_path):
    run = shutil.copytree(maze_run, tmp_path / "run")
    count = len(Report(RunFolder(run)).data()["episodes"])
    for name, text in {"empty": "", "list": "[]", "bare": '{"summary": {}}'}.items():
        (run / "episodes" / name).mkdir()
        (run / "episodes" / name / "episode.json").write_text(text)
    (run / "episodes/notes.txt").write_text("mine")
    assert len(Report(RunFolder(run)).data()["episodes"]) == count > 0
