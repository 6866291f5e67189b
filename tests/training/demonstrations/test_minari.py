"""A Minari dataset comes back as it was played, or is refused."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.dataset.minari_storage import MinariStorage
from optree import tree_map

from tests.support.envs import basic as envs
from tests.support.envs import exchange as exchange_envs
from tests.training.demonstrations.loading import assert_same, load
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick

ENVS = "tests.support.envs.exchange"


def collected(folder, env, action, infos=None, observation_space=None, **options):
    """One decision, stored by Minari alone."""
    seen = tree_map(lambda *parts: np.array(parts), env.reset(seed=0)[0], env.step(action)[0])
    declared = observation_space or env.observation_space, env.action_space
    storage = MinariStorage.new(folder / "data", *declared, **options)
    storage.update_metadata({"dataset_id": "mine-v0", "minari_version": minari.__version__})
    episode = minari.data_collector.EpisodeBuffer(
        observations=seen,
        actions=np.array([action]),
        rewards=[1.0],
        terminations=[True],
        truncations=[False],
        infos=infos or {},
    )
    storage.update_episodes([episode])
    return folder


def test_actions_on_another_scale_are_refused_with_both_spaces(tmp_path):
    collected(tmp_path, exchange_envs.Dial(), np.float32([0.5]))
    assert load(tmp_path, f"{ENVS}:Dial")[0].action.numbers.tolist() == [[0.5]]
    with pytest.raises(UserError, match=r"action as Box\(-1.0, 1.0.* as Box\(-5.0, 5.0"):
        load(tmp_path, f"{ENVS}:WideDial")


def test_observations_on_another_scale_are_refused_but_another_type_is_not(tmp_path):
    for name, most in (("same", 1), ("other", 10)):
        (tmp_path / name).mkdir()
        declared = spaces.Box(-most, most, (1,), np.float64)
        collected(tmp_path / name, exchange_envs.Sampled(), 1, observation_space=declared)
    assert load(tmp_path / "same", f"{ENVS}:Sampled")[0].length == 1
    with pytest.raises(UserError, match=r"observation as Box\(-10.0"):
        load(tmp_path / "other", f"{ENVS}:Sampled")


def test_a_huge_bound_is_as_good_as_none(tmp_path):
    env = gym.make("CartPole-v1")
    high = np.nan_to_num(env.observation_space.high)
    collected(tmp_path, env, 1, observation_space=spaces.Box(-high, high))
    assert load(tmp_path, "CartPole-v1")[0].length == 1


def test_lossy_images_are_refused_unless_the_user_insists(tmp_path):
    collected(tmp_path, exchange_envs.Screen(), 1)
    with pytest.raises(UserError, match=r"JPEG images, which are lossy.*jpeg_encoding=False"):
        load(tmp_path, f"{ENVS}:Screen")
    assert load(tmp_path, f"{ENVS}:Screen", strict_contract=False)[0].length == 1


def test_a_nested_mask_in_the_observation_is_read(tmp_path):
    collected(tmp_path, exchange_envs.TwoMasks(), np.array([1, 2]))
    assert load(tmp_path, f"{ENVS}:TwoMasks")[0].mask.tolist() == [[0, 1, 1, 0, 1]] * 2


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_nested_mask_in_the_infos_is_read(tmp_path, data_format):
    infos = {"action_mask": (np.int8([[0, 1]] * 2), np.int8([[1, 0, 1]] * 2))}
    env = exchange_envs.TwoChoices()
    collected(tmp_path, env, np.array([1, 2]), infos, data_format=data_format)
    assert load(tmp_path, f"{ENVS}:TwoChoices")[0].mask.tolist() == [[0, 1, 1, 0, 1]] * 2


def test_masks_that_cannot_be_matched_to_steps_are_refused(tmp_path):
    collected(tmp_path, envs.Masked(), 2, {"action_mask": np.ones((1, 3), bool)})
    with pytest.raises(UserError, match="1 masks for 2 observations"):
        load(tmp_path, "tests.support.envs.basic:Masked")


@pytest.mark.parametrize(
    ("name", "env_kwargs"),
    [
        ("Keyed", {}),
        ("Keyed", {"keys": [".", "a"]}),
        ("Keyed", {"keys": [1, 2]}),
        ("Warehouse", {}),
        ("TwoMasks", {}),
        ("Screen", {}),
    ],
)
def test_a_recording_comes_back_whole(command, tmp_path, name, env_kwargs):
    flags = {"env_type": f"{ENVS}:{name}", "env_kwargs": env_kwargs}
    status, _, error = command("record", rule="random", output=tmp_path, episode_count=2, **flags)
    assert (status, error) == (0, "")
    assert_same(load(tmp_path, **flags), load("random", count=2, **flags))
    space = getattr(exchange_envs, name)(**env_kwargs).observation_space
    if isinstance(space, spaces.Dict):
        stored = minari.MinariDataset(tmp_path / "data")[0].observations
        assert stored.keys() == set(map(str, space))


def test_a_recording_holds_no_secret(command, tmp_path):
    gym.register("Remote-v0", f"{ENVS}:Remote")
    flags = {"env_type": "Remote-v0", "env_kwargs": {"api_key": "k3y-0f-th3-s1mulat0r"}}
    assert command("record", rule="random", output=tmp_path, episode_count=1, **flags)[0] == 0
    assert "s1mulat0r" not in (tmp_path / "data/metadata.json").read_text()
