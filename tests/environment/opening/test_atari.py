"""Which ids get the standard preprocessing."""

import json

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

from tests.support.rig import TINY, spec_of
from tfrl.environment.opening.factory import make_environment
from tfrl.runs.config_file import read_stored, write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve


@pytest.mark.parametrize(
    ("env_type", "flags", "shape"),
    [
        ("ale_py:Pong-v4", {}, (4, 84, 84)),
        ("Pong-v0", {"env_kwargs": {"max_episode_steps": -1}}, (4, 84, 84)),
        ("PongNoFrameskip-v0", {"env_kwargs": {"continuous": True}}, (4, 84, 84)),
        ("ALE/Backgammon-v5", {}, (4, 84, 84)),
        ("ALE/VideoCheckers-v5", {}, (4, 84, 84)),
        ("ale_py:Pong-v4", {"atari_preprocessing": False}, (210, 160, 3)),
        ("Pong-v4", {"env_wrappers": "gymnasium.wrappers:GrayscaleObservation"}, (210, 160)),
    ],
)
def test_atari_is_preprocessed_under_any_of_its_ids(env_type, flags, shape):
    assert spec_of(env_type, preset="auto", **flags).observations.heads[0].shape == shape


@pytest.mark.quick
def test_a_users_own_pong_is_not_atari(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Pong-v0", EnvSpec("Pong-v0", "tests.support.envs.basic:Corridor")
    )
    for env_type in ("Pong-v0", "tests.support.envs.basic:Pong-v0"):
        assert spec_of(env_type, preset="auto").observations.heads[0].shape == (2,)


@pytest.mark.quick
def test_a_run_from_before_the_preprocessing_flag_keeps_the_raw_screen(tmp_path):
    folder = RunFolder(tmp_path)
    write_config(folder, resolve(TINY | {"env_type": "ale_py:Pong-v4"}).config, 0)
    assert read_stored(folder).config.environment.atari_preprocessing is None
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["config"]["atari_preprocessing"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    write_config(folder, read_stored(folder).config, 100)  # As a resume does.
    run = read_stored(folder)
    with make_environment(run.config.environment, training=False) as env:
        assert env.observation_space.shape == (210, 160, 3) and run.changes == []
