"""Capturing screens, and laying them out as a GIF's frames."""

import threading

import numpy as np
import pytest

from tests.support.rig import spec_of
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.screens.frame_capture import LARGEST_SCREEN, Frame, FrameCapture
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.stats.pictures.gif import GifFrames, delay_ms
from tfrl.stats.pictures.heatmaps import Heatmap


@pytest.mark.quick
def test_delays_are_whole_ticks():
    assert [delay_ms(each) for each in (0.05, 0.008, 0.034, 1)] == [50, 20, 30, 1000]


def test_screens_stand_side_by_side_and_titles_stay_text():
    def first_frame(frame):
        heatmap = Heatmap("$x^$", np.float32([[[0, 1]]]))
        return next(iter(GifFrames(r"$\nope$ 迷路", [frame], [heatmap], np.zeros(1), ["caption"])))

    rgb = np.zeros((10, 20, 3), np.uint8)
    frames = [Frame(0), Frame(0, rgb), Frame(0, rgb, "text")]
    assert np.all(np.diff([first_frame(frame).width for frame in frames]) > 50)


@pytest.mark.parametrize("length", [0, 1000], ids=["live", "replayed"])
@pytest.mark.parametrize("most", [2, 7, 50])
def test_long_episodes_are_thinned_and_large_screens_shrunk(length, most):
    player = EnvRunner(spec_of("tests.support.envs.basic:Corridor"), "it", render=True)
    player.env.render = lambda: np.zeros((400, 600, 3), np.uint8)
    capture = FrameCapture(player.env, player.spec, most, length)
    for step in range(1001):
        capture.add_frame(step, is_last=step == 1000)
        assert len(capture.captured.frames) <= most
    player.close()
    steps = [frame.step for frame in capture.captured.frames]
    assert (steps[0], steps[-1]) == (0, 1000) and len(steps) >= most // 2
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
    threads = [threading.Thread(target=lambda p=p: [p.step(0) for _ in range(8)]) for p in players]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    pygame.font.init()
    players[0].close()
    assert pygame.font.get_init() and overlaps == [1] * 16
    players[1].step(0)
    assert players[1].capture.captured.problem is None
    players[1].close()
