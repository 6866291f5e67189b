"""Episode logs, GIFs and heatmaps."""

import json
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optree import tree_map
from PIL import Image, ImageSequence

from tests.support.rig import Rig, rows, spec_of, training_episodes
from tfrl.config.environment import EnvironmentConfig
from tfrl.config.outputs import RecordingConfig
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.screens.episode_replay import replay_and_capture
from tfrl.environment.screens.frame_capture import LARGEST_SCREEN, Frame, FrameCapture
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.environment.supervisor import Supervisor
from tfrl.report.recording import _make_renderer
from tfrl.runs.folder import RunFolder
from tfrl.stats.explanation.episode import explain
from tfrl.stats.input_ranges import Range
from tfrl.stats.pictures import heatmaps
from tfrl.stats.pictures.gif import GifFrames, delay_ms
from tfrl.stats.pictures.heatmaps import FrameInputs, Heatmap
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_plane import PlaneAxes, plane_heatmap
from tfrl.stats.recorder import MAX_QUEUED, EpisodeRecorder


def shown(run, source="train"):
    return sorted(run.glob(f"episodes/{source}*"))


def summary(folder):
    return json.loads((folder / "episode.json").read_text())["summary"]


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
    run = train(show_episodes="best", extrinsic_reward_manipulator="scale:2")
    (folder,) = shown(run)
    steps, best = (
        rows(folder / "episode.log"),
        max(e["extrinsic_reward"] for e in training_episodes(run)),
    )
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
        {"env_type": "tests.support.envs.basic:Unseeded"},
        {"env_type": "tests.support.envs.basic:Unseeded", "env_backend": "subprocess"},
    ],
    ids=str,
)
def test_all_gifs_show_the_very_episodes_of_their_logs(train, command, flags):
    run = train(show_episodes="all", max_timestep=16, **flags)
    assert command("test", log_dir=run, show_episodes="all", episode_count=2)[0] == 0
    assert len(shown(run, "train")) == len(training_episodes(run)) > 0
    assert len(shown(run, "test")) == 2
    for folder in shown(run, ""):
        logged = [step["info"]["position"] for step in rows(folder / "episode.log")]
        assert positions_on_screen(folder)[1:] == logged
        assert logged[-1] == summary(folder)["position"]


def test_a_replay_that_goes_astray_is_not_shown_and_live_capture_mends_it(train):
    flags = {
        "env_type": "tests.support.envs.basic:DriftsLater",
        "env_kwargs": {"limit": 100},
        "show_episodes": "all",
    }
    flags |= {"environment_count": 1, "batch_size": 100, "max_gif_frames": 3}
    (replayed,) = shown(train("auto", **flags))
    assert "did not repeat" in train.output and rows(replayed / "episode.log")[0]["info"] is None
    (live,) = shown(train("live", episode_capture="live", **flags))
    assert "did not repeat" not in train.output and positions_on_screen(live)[-1] == 8


def test_random_follows_its_probability_and_none_shows_nothing(train):
    flags = {
        "env_type": "tests.support.envs.basic:Bandit",
        "max_timestep": 200,
        "save_episode_gif": False,
    }
    flags |= {"batch_size": 100}
    run = train(show_episodes="random", show_episode_probability=0.25, **flags)
    assert 30 < len(shown(run)) < 75
    assert not list(run.glob("episodes/*/episode.gif"))
    assert not shown(train("none", **flags))


def test_gif_flags(train):
    flags = {"show_episodes": "best", "max_gif_frames": 3, "save_episode_screen": True}
    (plain,) = shown(train("plain", gif_speed=0.333, **flags))
    (small,) = shown(
        train(
            "small",
            gif_speed=1 / 125,
            compress_gif=True,
            delete_screens_after_making_gif=True,
            **flags,
        )
    )
    assert [duration for _, duration in frames_of(plain)] == [330] * 3
    assert [duration for _, duration in frames_of(small)] == [20] * 3
    assert len(list(plain.glob("screens/*.png"))) == 3 and not (small / "screens").exists()
    assert (small / "episode.gif").stat().st_size < 0.9 * (plain / "episode.gif").stat().st_size


def test_delays_are_whole_ticks():
    assert [delay_ms(each) for each in (0.05, 0.008, 0.034, 1)] == [50, 20, 30, 1000]


def test_the_disk_budget_keeps_the_best(train):
    run = train(
        show_episodes="all", episode_disk_budget=0.02, save_episode_gif=False, max_timestep=96
    )
    assert sum(path.stat().st_size for path in run.glob("episodes/*/*")) <= 20_000
    best = max(episode["extrinsic_reward"] for episode in training_episodes(run))
    assert max(summary(folder)["extrinsic_reward"] for folder in shown(run)) == best


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Counter", "get_screen()"),
        ("BrokenRenderer", "pip install"),
        ("CrashingRenderer", "pip install"),
    ],
)
def test_without_a_renderer_training_goes_on_with_one_warning(train, name, advice):
    run = train(env_type=f"tests.support.envs.basic:{name}", show_episodes="all", max_timestep=16)
    assert train.output.count("warning:") == 1 and advice in train.output
    assert len(list(run.glob("episodes/*/episode.gif"))) == len(training_episodes(run))


@pytest.mark.parametrize(
    ("flags", "source"),
    [
        ({"env_type": "CartPole-v1", "max_episode_steps": 5}, "train"),
        ({"env_type": "CartPole-v1", "max_episode_steps": 5, "env_backend": "gymnasium"}, "train"),
        (
            {"env_type": "CartPole-v1", "max_episode_steps": 5, "env_backend": "envpool"},
            "validation",
        ),
        ({"env_type": "tests.support.layers:CounterWorld"}, "train"),
        ({"env_type": "ALE/Pong-v5", "preset": "auto", "max_episode_steps": 5}, "train"),
        ({"env_type": "tests.support.envs.basic:Unseeded"}, "validation"),
    ],
    ids=str,
)
def test_every_back_end_leaves_a_gif(train, flags, source):
    (folder,) = shown(train(show_episodes="best", max_timestep=16, **flags), source)
    assert train.output.count("warning") == train.output.count("A seed does not repeat")
    assert len(frames_of(folder)) == len(rows(folder / "episode.log")) + 1


class KnownCritic:
    """Value is 1 for each unit of the first number, and 10 for each of the last."""

    def states(self, observation):
        return np.zeros((len(observation["observation"]), 0))

    def values(self, observation, state):
        numbers = observation["observation"].reshape(len(state), -1)
        return numbers[:, 0] + 10.0 * numbers[:, -1]


def plane(env_type, observations, chosen=()):
    episode = {"observation": observations}
    views = FrameInputs(episode, np.zeros((len(observations), 0)))
    return plane_heatmap(
        spec_of(env_type).observations, episode, [0, 1], views, KnownCritic(), chosen
    )


def test_the_value_plane_takes_the_dimensions_that_matter():
    heatmap = plane("CartPole-v1", np.float32([[0, 0, 0, 0], [1, 1, 0.1, 1]]))
    assert [axis.label for axis in heatmap.axes] == ["cart position", "pole angular velocity"]
    assert_allclose(heatmap.grids[0][[0, 0, -1], [0, -1, 0]], [10.9, 12.1, -1.1])
    (start_x, start_y), (end_x, end_y) = heatmap.markers
    assert start_x < 0.5 < end_x and end_y < 0.5 < start_y


def test_a_discrete_observation_is_laid_out_as_a_square():
    heatmap = plane("FrozenLake-v1", np.int32([0, 6]))
    assert_allclose(heatmap.grids[0], 11 * np.arange(16).reshape(4, 4))
    assert_allclose(heatmap.markers[1], [2.5 / 4, 1.5 / 4])


def recorded_heatmap(dimensions=(), **flags):
    rig = Rig(show_episodes="best", **flags)
    trace = rig.collect().episodes[0].trace.build()
    captured = replay_and_capture(rig.spec, trace, 200, render=True)
    critic = Inspector(rig.config.make_network(rig.spec)).load(rig.global_agent.snapshot().weights)
    axes = PlaneAxes(dimensions, bool(dimensions))
    (heatmap,) = explain(rig.spec, trace, critic, {}, captured.frames, axes).heatmaps
    return heatmap, trace, captured


def test_an_own_heatmap_wins_unless_dimensions_are_named():
    heatmap, _, captured = recorded_heatmap(env_type="tests.support.envs.basic:OwnHeatmap")
    assert heatmap.grids[-1].tolist() == [[0, 1], [2, captured.infos[-1]["position"]]]
    heatmap, *_ = recorded_heatmap((1, 0), env_type="tests.support.envs.basic:OwnHeatmap")
    assert [axis.label for axis in heatmap.axes] == ["observation[1]", "observation[0]"]


def test_the_maze_heatmap_holds_the_critics_value_at_the_agents_cell():
    flags = {
        "env_type": "KeyDoorMaze-v0",
        "max_episode_steps": 6,
        "network_has_internal_state": True,
    }
    heatmap, trace, captured = recorded_heatmap(**flags)
    for step, frame in enumerate(captured.frames[:-1]):
        row, column = divmod(frame.text.replace("\n", "").index("@"), 13)
        assert_allclose(heatmap.markers[step], [(column + 0.5) / 13, (row + 0.5) / 9])
        assert heatmap.grids[step, row, column] == pytest.approx(trace.steps.value[step], abs=1e-5)
    assert np.isnan(heatmap.grids[:, 0]).all()


def test_saliency_lights_the_pixel_that_the_network_reads():
    rig = Rig(
        env_type="tests.support.envs.basic:picture",
        env_kwargs={"shape": [2, 5, 6]},
        network_configuration="mlp",
        normalize_observations=False,
    )
    weights = rig.global_agent.snapshot().weights
    for tower in ("actor", "critic"):
        weights[f"{tower}/encoder_0/0"][:] = 1e-3 * (np.arange(60) == 30 + 3 * 6 + 4)[:, None]
    observation = tree_map(lambda x: x[0], rig.collect().batch.trajectory.observation)
    critic = Inspector(rig.config.make_network(rig.spec)).load(weights)
    (head,), views = (
        rig.spec.observations.heads,
        FrameInputs(observation, critic.states(observation)),
    )
    usual = Range.of(np.float32([[0] * 60, [9] * 60]))
    assert np.argwhere(heatmaps.saliency_heatmap(head, views, critic, usual).grids[0]).tolist() == [
        [3, 4]
    ]
    still = views.repeated(0, 2)
    constant = Range.of(still.observation["observation"].reshape(2, -1))
    assert not heatmaps.saliency_heatmap(head, still, critic, constant).grids.any()


def test_pictures_get_the_same_recurrent_states_from_numpy_and_tensorflow(monkeypatch):
    with Rig(network_has_internal_state=True) as rig:
        observation = tree_map(lambda x: x[:, 0], rig.collect().batch.trajectory.observation)
    critic = Inspector(rig.network)
    in_numpy = critic.states(observation)
    monkeypatch.setattr("tfrl.stats.pictures.inspector.runs_in_numpy", lambda _: False)
    assert_allclose(in_numpy, critic.states(observation), atol=1e-6)
    assert not in_numpy[0].any() and in_numpy[1:].any(1).all()


def test_screens_stand_side_by_side_and_titles_stay_text():
    def first_frame(frame):
        heatmap = Heatmap("$x^$", np.float32([[[0, 1]]]))
        return next(iter(GifFrames(r"$\nope$ 迷路", [frame], [heatmap], np.zeros(1), ["caption"])))

    rgb = np.zeros((10, 20, 3), np.uint8)
    frames = [Frame(0), Frame(0, rgb), Frame(0, rgb, "text")]
    assert np.all(np.diff([first_frame(frame).width for frame in frames]) > 50)


@pytest.mark.parametrize("length", [0, 10_000], ids=["live", "replayed"])
@pytest.mark.parametrize("most", [2, 7, 50])
def test_long_episodes_are_thinned_and_large_screens_shrunk(length, most):
    player = EnvRunner(spec_of("tests.support.envs.basic:Corridor"), "it", render=True)
    player.env.render = lambda: np.zeros((400, 600, 3), np.uint8)
    capture = FrameCapture(player.env, player.spec, most, length)
    for step in range(10_001):
        capture.add_frame(step, is_last=step == 10_000)
        assert len(capture.captured.frames) <= most
    player.close()
    steps = [frame.step for frame in capture.captured.frames]
    assert (steps[0], steps[-1]) == (0, 10_000) and len(steps) >= most // 2
    assert len(set(np.diff(steps[:-1]))) <= 1
    assert capture.captured.frames[0].rgb.shape[1::-1] == LARGEST_SCREEN


def test_renderers_take_turns_and_one_that_closes_early_spares_the_other():
    import pygame

    spec = spec_of("Acrobot-v1")
    players = [EnvRunner(spec, "it", render=True) for _ in range(2)]
    drawing, overlaps = [], []
    for player in players:
        player.reset(EpisodeStart(1), max_frames=99)

        def watched(render=player.env.render):
            drawing.append(1)
            picture = render()
            overlaps.append(len(drawing))
            drawing.pop()
            return picture

        player.env.render = watched
    threads = [threading.Thread(target=lambda p=p: [p.step(0) for _ in range(15)]) for p in players]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    pygame.font.init()
    players[0].close()
    assert pygame.font.get_init() and overlaps == [1] * 30
    players[1].step(0)
    assert players[1].capture.captured.problem is None
    players[1].close()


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
