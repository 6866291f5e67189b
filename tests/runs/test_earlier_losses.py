"""A stored run keeps the loss that it began with."""

import json

import pytest

from tests.support.rig import QUICK
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder

HYPERSPHERICAL = {"algorithm": "sac", "critic_normalization": "hyperspherical"}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "name", "earlier"),
    [
        (HYPERSPHERICAL | {"env_type": "tests.support.envs.basic:Steady"}, "unbounded_q", False),
        ({"auxiliary_tasks": "value_replay"}, "value_replay_huber_delta", 1),
        ({}, "advantage_scale", "minibatch"),
    ],
)
def test_a_run_from_before_a_flag_keeps_its_loss(flags, name, earlier, tmp_path):
    stored = {"format_version": 2, "config": QUICK | flags | {"normalize_rewards": True}}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert read_stored(RunFolder(tmp_path)).config.agent.settings[name] == earlier
