"""The registry of graph twins: versions of Gymnasium environments written in TensorFlow.

A twin's state equals the Gymnasium environment's `state`, so Gymnasium can draw its episodes.
"""

from typing import Any

from gymnasium.envs.registration import load_env_creator

from tfrl.environment.graph_world import GraphWorld

TWINS: dict[str, str] = {}
"""For each environment's id, its twin as `module:Class`."""


def make_twin(env_id: str) -> GraphWorld:
    twin: Any = load_env_creator(TWINS[env_id])
    return twin()
