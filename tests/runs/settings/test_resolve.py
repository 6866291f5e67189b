"""How flags, presets and defaults make a run's settings."""

import tomllib

import numpy as np
import pytest

import tfrl
from tests.support.rig import TINY
from tfrl.algorithms.ops.schedules import optimizer_schedules
from tfrl.config.fields import flatten_config, settings_of
from tfrl.runs.settings.resolve import resolve, unused_flags
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


def test_a_saved_preset_holds_another_only_if_that_was_named(tmp_path):
    def saved(**flags):
        tfrl.save_preset(tmp_path / "mine.toml", {"gamma": 0.5} | flags)
        return tomllib.loads((tmp_path / "mine.toml").read_text())

    assert saved() == saved(preset="AUTO") == {"gamma": 0.5}
    assert saved(algorithm="a2c") == {"algorithm": "a2c", "a2c": {"gamma": 0.5}}
    assert saved(preset="atari")["frame_stack"] == saved(env_type="Pong-v4")["frame_stack"] == 4


def test_a_saved_preset_gives_the_same_settings(tmp_path):
    config = {"env_type": "CartPole-v1", "alpha": np.float64(0.01), "minibatch_size": None}
    config |= {"hidden_sizes": [4, 4], "env_kwargs": {'a "b"': None}}
    tfrl.save_preset(tmp_path / "mine.toml", config | {"log_dir": "elsewhere"})
    direct, through = resolve(config).config, resolve({"preset": tmp_path / "mine.toml"}).config
    assert flatten_config(through) | {"preset": "auto"} == flatten_config(direct)


@pytest.mark.parametrize(
    ("flags", "halfway"),
    [
        ({"learning_rate_decay": True}, 0.5),
        ({"alpha_decay": False, "learning_rate_schedule": "exponential"}, 1),
        ({"learning_rate_schedule": "constant"}, 1),
    ],
)
def test_a_decay_rate_of_0_is_judged_by_the_schedule_in_force(flags, halfway):
    resolved = resolve(TINY | flags | {"learning_rate": 1, "learning_rate_decay_rate": 0})
    assert optimizer_schedules(resolved.config.optimizer, 50, 100)["learning_rate"] == halfway
    assert ("learning_rate_decay_rate" in unused_flags(resolved)) == (halfway == 1)


@pytest.mark.parametrize("name", ["learning_rate", "entropy", "clip"])
def test_a_decay_rate_of_0_is_refused_where_it_has_no_meaning(name):
    with pytest.raises(UserError, match=f"--{name}_decay_rate=0 suits only"):
        resolve(TINY | {f"{name}_schedule": "inverse_time", f"{name}_decay_rate": 0})


def test_no_flags_help_calls_it_by_another_flags_name():
    settings = settings_of(TrainConfig).values()
    aliases = {each.alias for each in settings if each.alias}
    words = {word.strip(":,.") for each in settings for word in each.description.lower().split()}
    assert {"alpha", "beta"} <= aliases and not aliases & words


@pytest.mark.parametrize("flags", [{"device": "gpu:x"}, {"ray_address": "ray://head"}])
def test_a_place_to_run_that_is_misspelt_is_refused(flags):
    with pytest.raises(UserError, match=r"--\w+=\S+: give "):
        resolve(flags)


def test_a_copy_with_other_flags_changes_only_those():
    config = resolve(TINY).config
    changes = {"gamma": 0.5, "n_step": 3, "seed": 9}
    assert flatten_config(config.with_flags(**changes)) == flatten_config(config) | changes
