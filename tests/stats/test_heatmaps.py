"""Heatmaps of an episode and of a checkpoint."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optree import tree_map

from tests.support.recorded import RECORDED
from tests.support.rig import Rig, page_data, rows, spec_of
from tfrl.report.render_process import replay_and_capture
from tfrl.stats.explanation.episode import explain
from tfrl.stats.input_ranges import Range
from tfrl.stats.pictures import heatmaps
from tfrl.stats.pictures.heatmaps import FrameInputs
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_plane import PlaneAxes, plane_heatmap


class KnownCritic:
    """Value is 1 for each unit of the first number, and 10 for each of the last."""

    def values(self, observation, state):
        numbers = observation["observation"].reshape(len(state), -1)
        return numbers[:, 0] + 10.0 * numbers[:, -1]


def plane(env_type, observations, chosen=()):
    episode = {"observation": observations}
    views = FrameInputs(episode, np.zeros((len(observations), 0)))
    return plane_heatmap(
        spec_of(env_type).observations, episode, [0, 1], views, KnownCritic(), chosen
    )


@pytest.mark.quick
def test_the_value_plane_takes_the_dimensions_that_matter():
    heatmap = plane("CartPole-v1", np.float32([[0, 0, 0, 0], [1, 1, 0.1, 1]]))
    assert [axis.label for axis in heatmap.axes] == ["cart position", "pole angular velocity"]
    assert_allclose(heatmap.grids[0][[0, 0, -1], [0, -1, 0]], [10.9, 12.1, -1.1])
    (start_x, start_y), (end_x, end_y) = heatmap.markers
    assert start_x < 0.5 < end_x and end_y < 0.5 < start_y


@pytest.mark.quick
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
    (head,) = rig.spec.observations.heads
    views = FrameInputs(observation, critic.states(observation))
    usual = Range.of(np.float32([[0] * 60, [9] * 60]))
    lit = heatmaps.saliency_heatmap(head, views, critic, usual).grids[0]
    assert np.argwhere(lit).tolist() == [[3, 4]]
    still = views.take([0, 0])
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


def test_maps_keep_their_axes_and_lose_undone_steps_on_resuming(train):
    flags = RECORDED | {"env_type": "tests.support.envs.report:Dials", "save_interval_step": 16}
    run = train(heatmap_dimensions="2,0", **flags)
    (run / "checkpoints/step_000000032.npz").unlink()
    train(max_timestep=48, resume=True, heatmap_dimensions="", **flags)
    maps = rows(run / "value_maps.jsonl")
    assert [each["global_step"] for each in maps] == [16, 32, 48]
    assert all(each["dimensions"] == [2, 0] for each in maps)
    cards = page_data(run / "index.html")["episodes"]
    assert {card["step"] for card in cards if card["source"] == "undone"} == {32}
    assert [each["global_step"] for each in rows(run / "validations.jsonl")] == [16, 32, 48]
