"""Heatmaps of a critic whose values are known."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

from tests.support.rig import rows, spec_of
from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.spec import observed
from tfrl.stats.pictures.heatmaps import FrameInputs
from tfrl.stats.pictures.value_maps import ValueMaps, play_probe_episode
from tfrl.stats.pictures.value_plane import plane_heatmap

pytestmark = pytest.mark.quick


class LinearCritic:
    def __init__(self, weights):
        self._weights = np.asarray(weights, np.float32)

    def states(self, observation):
        return np.zeros((len(observation["observation"]), 0))

    def inputs_along(self, episode, masks):
        return FrameInputs(episode, self.states(episode))

    def of_policy(self, index):
        return self

    def values(self, observation, state):
        return observation["observation"] @ self._weights


def test_a_steps_value_map_shows_its_latest_weights(tmp_path):
    spec = spec_of("tests.support.envs.basic:Corridor")
    maps = ValueMaps(tmp_path / "value_maps.jsonl", spec, play_probe_episode(spec), ())
    for step, weight in ((16, 1), (32, 1), (32, 0)):
        maps.add(step, LinearCritic([weight, weight]), {})
    stored = rows(tmp_path / "value_maps.jsonl")
    assert [(row["global_step"], np.any(row["grid"])) for row in stored] == [(16, 1), (32, 0)]


def test_the_heatmap_of_a_wide_observation_needs_little_memory():
    width, weights = 10_000, np.zeros(10_000)
    weights[[3, 400]] = 1
    spec = observed(spaces.Box(0, 1, (width,)), EnvironmentConfig(), "float32")
    episode = {"observation": np.random.default_rng(0).random((6, width), np.float32)}
    critic = LinearCritic(weights)
    views = FrameInputs(episode, critic.states(episode))
    tracemalloc.start()
    try:
        heatmap = plane_heatmap(spec, episode, list(range(6)), views, critic, ())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert heatmap.dimensions == (3, 400) and peak < 30e6
    assert (np.diff(heatmap.grids, axis=2) > 0).all() and (np.diff(heatmap.grids, axis=1) < 0).all()
