"""Brings the settings of a stored run up to date, so that it behaves as it did when it was saved.

A config.json holds every flag of its release. So a changed default needs nothing here, and a new
flag needs the value that gives the behaviour from before it existed.
"""

from collections.abc import Mapping
from typing import Any

from tfrl.config.environment import TABLE
from tfrl.environment.opening import atari


def migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored flags, with the earlier behaviour written into those that they lack."""
    env_type = str(stored.get("env_type"))
    earlier: dict[str, Any] = {"strict_contract": False, "held_out_share": 0.0}
    earlier |= {"strict_tables": False, "advantage_scale": "minibatch"}
    earlier["test_env_kwargs"] = stored.get("validation_env_kwargs") or None
    if stored.get("max_episode_steps"):
        earlier["lift_step_limits"] = False
    if atari.is_short_id(env_type.rpartition(":")[2]):
        earlier["atari_preprocessing"] = False
    if env_type.endswith(TABLE):
        earlier["drop_unlabelled_rows"] = False
    if stored.get("critic_normalization") == "hyperspherical":
        earlier["unbounded_q"] = False
    if "value_replay" in stored.get("auxiliary_tasks", ()):
        earlier["value_replay_huber_delta"] = 1.0
    return earlier | dict(stored)
