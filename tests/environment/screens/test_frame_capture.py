"""An environment's screens, within a limit on their number."""

import numpy as np
import pytest

from tests.support.envs.basic import Corridor
from tests.support.rig import spec_of
from tfrl.environment.screens.frame_capture import FrameCapture, close_environment

pytestmark = pytest.mark.quick


def captured(screens, length=0, max_frames=4, **hooks):
    env = Corridor()
    vars(env).update(hooks, get_screen=lambda: screens)
    capture = FrameCapture(env, spec_of("tests.support.envs.basic:Corridor"), max_frames)
    for step in range(length + 1):
        capture.add_frame(step, is_last=step == length)
    close_environment(env)
    return capture.captured


@pytest.mark.parametrize(
    ("length", "steps"), [(3, [0, 1, 2, 3]), (5, [0, 2, 4, 5]), (9, [0, 4, 8, 9])]
)
def test_a_long_episode_keeps_evenly_spaced_frames_and_its_last(length, steps):
    assert [each.step for each in captured({}, length).frames] == steps


@pytest.mark.parametrize(("given", "shown"), [(0.2, 51), (True, 255), (300, 255), (7.0, 7)])
def test_pixels_of_any_type_become_bytes(given, shown):
    (frame,) = captured({"RGB": np.full((2, 2, 1), given)}).frames
    assert frame.rgb.tolist() == [[[shown] * 3] * 2] * 2


def test_a_map_may_name_only_its_open_cells():
    (frame,) = captured({}, get_heatmap_observations=lambda: {(1, 2): [3, 4]}).frames
    assert frame.cells.shape == (2, 3) and frame.cells.positions.tolist() == [[1, 2]]
    assert frame.cells.observations["observation"].tolist() == [[3, 4]]


def test_a_broken_screen_or_map_is_left_out_with_its_cause():
    assert "must be a 2-D array" in captured({"HeatMap": np.zeros((2, 2, 2))}).problem
    assert "ZeroDivisionError" in captured({}, get_heatmap_observations=lambda: 1 / 0).problem
