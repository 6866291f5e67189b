"""Which episodes a run records, with their logs and GIFs."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageSequence

from tests.support.recorded import PONG, copy_of, shown, summary
from tests.support.rig import player_data, rows, spec_of, training_episodes
from tfrl.config.environment import EnvironmentConfig
from tfrl.config.outputs import RecordingConfig
from tfrl.environment.episodes import is_sampled
from tfrl.environment.supervisor import Supervisor
from tfrl.report.recording import _make_renderer
from tfrl.runs.folder import RunFolder
from tfrl.stats.episode_selector import EpisodeSelector, best_median_worst, worst_to_best
from tfrl.stats.recorder import MAX_QUEUED, EpisodeRecorder


def frames_of(folder):
    with Image.open(folder / "episode.gif") as gif:
        return [
            (np.array(each.convert("RGB")), each.info["duration"])
            for each in ImageSequence.Iterator(gif)
        ]


def positions_on_screen(folder):
    """The corridor paints its position into the red of the first panel."""
    return [round(int(pixels[150, 100, 0]) / 30) for pixels, _ in frames_of(folder)]


def test_the_log_holds_each_step_as_it_was_decided(train):
    run = train(
        show_episodes="best", extrinsic_reward_manipulator="scale:2", validation_episode_count=0
    )
    (folder,) = shown(run)
    steps = rows(folder / "episode.log")
    best = max(episode["extrinsic_reward"] for episode in training_episodes(run))
    assert sum(step["extrinsic_reward"] for step in steps) == pytest.approx(best)
    assert sum(step["value"] for step in steps) == pytest.approx(summary(folder)["value"], abs=1e-4)
    assert f"reward{best:.2f}" in folder.name
    for step in steps:
        assert_allclose(
            step["distribution"], np.exp(step["logits"]) / np.exp(step["logits"]).sum(), 1e-5
        )
        assert step["manipulated_reward"] == 2 * step["extrinsic_reward"]
    assert np.diff([step["info"]["position"] for step in steps]).tolist() == [
        s["action"] for s in steps[1:]
    ]
    assert {duration for _, duration in frames_of(folder)} == {50}
    assert not (folder / "screens").exists()


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"env_type": "tests.support.envs.faulty:Unseeded"},
        {"env_type": "tests.support.envs.faulty:Unseeded", "env_backend": "subprocess"},
    ],
    ids=str,
)
def test_all_gifs_show_the_very_episodes_of_their_logs(train, command, flags):
    run = train(show_episodes="all", max_timestep=16, validation_episode_count=0, **flags)
    assert command("test", log_dir=run, show_episodes="all", episode_count=1)[0] == 0
    assert len(shown(run, "train")) == len(training_episodes(run)) > 0
    assert len(shown(run, "test")) == 1
    for folder in shown(run, ""):
        logged = [step["info"]["position"] for step in rows(folder / "episode.log")]
        assert positions_on_screen(folder)[1:] == logged
        assert logged[-1] == summary(folder)["position"]


def test_a_replay_that_goes_astray_is_not_shown_and_live_capture_mends_it(train):
    flags = {
        "env_type": "tests.support.envs.faulty:DriftsLater",
        "env_kwargs": {"limit": 100},
        "show_episodes": "all",
    }
    flags |= {"environment_count": 1, "batch_size": 100, "max_gif_frames": 3}
    flags |= {"validation_episode_count": 0}
    (replayed,) = shown(train("auto", **flags))
    assert "did not repeat" in train.output and rows(replayed / "episode.log")[0]["info"] is None
    (live,) = shown(train("live", episode_capture="live", **flags))
    assert "did not repeat" not in train.output and positions_on_screen(live)[-1] == 8


def test_random_follows_its_probability_and_none_shows_nothing(train, shared_run):
    flags = {"env_type": "tests.support.envs.basic:Bandit", "save_episode_gif": False}
    run = train(show_episodes="random", show_episode_probability=0.25, **flags)
    sampled = [row["seed"] for row in training_episodes(run) if is_sampled(row["seed"], 0.25)]
    assert sorted(summary(each)["seed"] for each in shown(run)) == sorted(sampled)
    assert 3 <= len(sampled) <= 14 and not list(run.glob("episodes/*/episode.gif"))
    assert not shown(shared_run(), "")


def test_gif_flags(shared_run, command, tmp_path):
    def drawn(name, **flags):
        run = copy_of(shared_run(), tmp_path / name)
        flags |= {"episode_count": 1, "max_gif_frames": 3, "save_episode_screen": True}
        assert command("test", log_dir=run, **flags)[0] == 0
        return shown(run, "test")[0]

    plain = drawn("plain", gif_speed=0.333)
    small = drawn(
        "small", gif_speed=1 / 125, compress_gif=True, delete_screens_after_making_gif=True
    )
    assert [duration for _, duration in frames_of(plain)] == [330] * 3
    assert [duration for _, duration in frames_of(small)] == [20] * 3
    assert len(list(plain.glob("screens/*.png"))) == 3 and not (small / "screens").exists()
    assert (small / "episode.gif").stat().st_size < 0.9 * (plain / "episode.gif").stat().st_size


def test_the_disk_budget_keeps_the_best(train):
    run = train(
        show_episodes="all", episode_disk_budget=0.02, save_episode_gif=False, max_timestep=64
    )
    assert sum(path.stat().st_size for path in run.glob("episodes/*/*")) <= 20_000
    best = max(episode["extrinsic_reward"] for episode in training_episodes(run))
    assert max(summary(folder)["extrinsic_reward"] for folder in shown(run)) == best


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("basic:Counter", "get_screen()"),
        ("faulty:BrokenRenderer", "pip install"),
        ("faulty:CrashingRenderer", "pip install"),
    ],
)
def test_without_a_renderer_training_goes_on_with_one_warning(train, name, advice):
    flags = {"show_episodes": "all", "max_timestep": 16, "validation_episode_count": 0}
    run = train(env_type=f"tests.support.envs.{name}", env_kwargs={"limit": 5}, **flags)
    assert train.output.count("warning:") == 1 and advice in train.output
    assert len(list(run.glob("episodes/*/episode.gif"))) == len(training_episodes(run)) == 2


CART_POLE = {"env_type": "CartPole-v1", "max_episode_steps": 5}


@pytest.mark.parametrize(
    ("flags", "source"),
    [
        (CART_POLE, "train"),
        (CART_POLE | {"env_backend": "gymnasium"}, "train"),
        (CART_POLE | {"env_backend": "envpool"}, "validation"),
        ({"env_type": "tests.support.layers:CounterWorld"}, "train"),
        ({"env_type": "tests.support.envs.faulty:Unseeded"}, "validation"),
    ],
    ids=["twin", "vector form", "envpool", "graph world", "not repeatable"],
)
def test_every_back_end_leaves_a_gif(train, request, flags, source):
    if "layers" in flags["env_type"]:
        request.getfixturevalue("helpers_with_tensorflow")
    own = {"max_timestep": 16, "validation_episode_count": 1 if source == "validation" else 0}
    (folder,) = shown(train(show_episodes="best", **own, **flags), source)
    assert train.output.count("warning") == train.output.count("A seed does not repeat")
    assert len(frames_of(folder)) == len(rows(folder / "episode.log")) + 1


def test_so_does_atari(shared_run):
    (folder,) = shown(shared_run(**PONG))
    assert len(frames_of(folder)) == len(rows(folder / "episode.log")) + 1
    assert all(player_data(folder)["screens"])


def test_the_queue_is_bounded(tmp_path):
    supervisor = Supervisor(EnvironmentConfig())
    recorder = EpisodeRecorder(
        RunFolder(tmp_path),
        RecordingConfig(),
        spec_of("tests.support.envs.basic:Corridor"),
        supervisor,
        _make_renderer,
        dict,
    )
    release, waiting = threading.Event(), []
    recorder._record = lambda *_: (release.wait(), waiting.append(len(recorder._jobs)))
    feeder = threading.Thread(
        target=lambda: [recorder._submit(None, recorder._record) for _ in range(30)]
    )
    feeder.start()
    feeder.join(0.3)
    assert feeder.is_alive()
    release.set()
    feeder.join()
    recorder.close()
    assert len(waiting) == 30 and max(waiting) <= MAX_QUEUED


@pytest.mark.quick
def test_of_equal_returns_the_first_is_best_and_the_lower_middle_is_the_median():
    assert worst_to_best([5, 1, 5, 3]) == [1, 3, 2, 0]
    assert best_median_worst([5, 1, 5, 3]) == {"best": 0, "median": 3, "worst": 1}


@pytest.mark.quick
def test_of_equally_good_training_episodes_the_latest_is_shown():
    steps = []
    selector = EpisodeSelector(
        RecordingConfig(), False, "train", lambda trace, _: steps.append(trace.summary["step"])
    )
    for step, reward in enumerate([1, 4, 4, 2]):
        selector.offer({"extrinsic_reward": reward, "step": step}, step, SimpleNamespace)
    selector.show_best()
    selector.forget_best()
    selector.show_best()
    assert steps == [2]
