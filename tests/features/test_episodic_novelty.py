"""--novelty=episodic: the rise in novelty, and who counts as visited."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.features.route import Route
from tests.support.agents import (
    tensors,
)
from tests.support.rig import ReplayRig, Rig, player_data, rows
from tests.support.weights import last_weights
from tfrl.algorithms.learning.reanalysis import stored_rewards
from tfrl.environment import rewards
from tfrl.features.novelty.networks import novelty_rise
from tfrl.runs.settings.resolve import resolve, unused_flags

ON = {"novelty": "episodic", "intrinsic_size": 8}
ROUTE = ON | {"env_type": "tests.features.route:Route", "environment_count": 1}
PAID = np.array([1, 0, 0, 1, 0], bool)


def rise_along(rig, route, baseline=0.5):
    novelty = np.sqrt(rig.network.intrinsic({"observation": np.float32(route)[:, None]}))
    return np.maximum(novelty[1:] - baseline * novelty[:-1], 0)


@pytest.mark.quick
def test_only_a_rise_above_the_baseline_pays():
    rise = novelty_rise(np.array([0.8, 0.8]), np.array([0.6, 0.3]), 0.5)
    assert_allclose(rise, [0.2, 0])


@pytest.mark.parametrize("baseline", [0.0, 0.4])
def test_each_episode_pays_once_for_an_observation_across_rollouts(baseline):
    rig = Rig(**ROUTE, batch_size=3, novelty_baseline=baseline)
    paid = np.concatenate([rig.collect().batch.reward[:, 0, 1] for _ in range(5)])
    expected = rise_along(rig, Route().route, baseline) * PAID
    assert expected[PAID].all()
    assert_allclose(paid, np.tile(expected, 3), 1e-4)


@pytest.mark.parametrize(("resolution", "paid"), [(0.125, [1, 0, 1]), (0.001, [1, 1, 1])])
def test_close_numbers_count_as_one_observation(resolution, paid):
    route = {"route": [0, 1, 1.01, 2]}
    flags = {"novelty_resolution": resolution, "novelty_baseline": 0, "env_kwargs": route}
    batch = Rig(**ROUTE | flags, batch_size=3).collect().batch
    assert_array_equal(batch.reward[:, 0, 1] > 0, paid)


@pytest.mark.quick
def test_an_endless_episode_forgets_its_oldest_observations(monkeypatch):
    monkeypatch.setattr(rewards, "MOST_REMEMBERED", 3)
    route = np.array([0, 1, 2, 3, 0, 3])[:, None]
    memory = rewards.Visits(lambda observation: observation["x"], 1)
    is_live = np.ones((5, 1), bool)
    is_first = memory.mark_first({"x": route[:-1]}, {"x": route[1:]}, is_live, ~is_live)
    assert is_first[:, 0].tolist() == [True, True, True, True, False]
    assert len(memory.state()[0]) == 3


def test_replay_pays_only_the_visits_that_were_first_ones():
    rig = ReplayRig(**ROUTE, batch_size=5, auxiliary_tasks="value_replay", intrinsic_gamma=0).fill()
    (drawn,) = rig.batches().values()
    stored, seen = drawn.stored, drawn.observation["observation"][:-1, :, 0]
    is_live = stored.trajectory.steps > 0
    paid = stored_rewards(stored, np.ones((*is_live.shape, 1), np.float32))[..., 1].numpy()
    assert paid[is_live].any() and not paid[is_live & (seen == 2)].any()

    stored = rig.store.draw(20, 1, np.random.default_rng(0))
    returns = rig.global_agent.unweighted_samples(tensors(stored)).returns[0, :, 1]
    assert_allclose(returns, (rise_along(rig, Route().route) * PAID)[stored.ids[0] % 5], 1e-4)


def test_a_stopped_run_remembers_its_episodes_visits(train):
    flags = ON | {"env_type": "KeyDoorMaze-v0", "batch_size": 4, "replay_mean": 1}
    whole = train("whole", max_timestep=64, **flags)
    train("parts", max_timestep=40, **flags)
    parts = train("parts", max_timestep=64, resume=True, **flags)
    for name, values in last_weights(whole).items():
        assert_array_equal(last_weights(parts)[name], values, name)


def test_tests_report_the_bonus_that_training_would_pay(train):
    folder = train(**ROUTE, novelty_baseline=0.1)
    (row,) = tfrl.test(folder, {"episode_count": 1, "show_episodes": "best"}).episodes
    rig = Rig(**ROUTE)
    rig.global_agent.load(last_weights(folder))
    expected = rise_along(rig, Route().route, 0.1) * PAID / rig.network.reward_scales()[1].numpy()
    assert_allclose(row["intrinsic_reward"], expected.sum(), 1e-4)
    (episode,) = folder.glob("episodes/test*")
    logged = [step["intrinsic_reward"] for step in rows(episode / "episode.log")]
    assert_allclose(logged, expected, 1e-3)


@pytest.mark.parametrize("env_type", ["Rooms-v0", "MiniGrid-MultiRoom-N2-S4-v0"])
def test_the_heatmap_shows_the_bonus_of_each_cell(train, env_type):
    flags = {"max_episode_steps": 3, "validation_episode_count": 0, "show_episodes": "best"}
    folder = train(**ON | flags, env_type=env_type, max_timestep=16, normalizer_warmup_steps=0)
    (episode,) = folder.glob("episodes/train*")
    titles = [each["title"] for each in player_data(episode)["heatmaps"]]
    assert titles == ["Value of each cell", "Novelty bonus of each cell"]


@pytest.mark.quick
def test_naming_a_kind_of_novelty_turns_the_reward_on():
    assert resolve({"novelty": "episodic"}).config.agent.counts_visits
    assert not resolve({"intrinsic_reward": True}).config.agent.counts_visits
    off = resolve({"novelty": "episodic", "intrinsic_reward": False})
    assert not off.config.agent.counts_visits and "novelty" in unused_flags(off)
    assert "novelty_baseline" in unused_flags(resolve({"novelty": "rnd", "novelty_baseline": 0.1}))


def test_envpools_other_multi_room_is_pointed_out(train):
    with pytest.raises(AssertionError, match="EnvPool lays MultiRoom out differently"):
        train(env_type="MiniGrid-MultiRoom-N2-S4-v0", env_backend="envpool")
