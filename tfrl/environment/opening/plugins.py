"""Registers the ids that installed packages offer through a `gymnasium.envs` entry point.

Gymnasium stopped loading these in version 1.0, but packages such as MinAtar still rely on them.
"""

import importlib.metadata
import threading

import gymnasium as gym
from gymnasium.envs import registration

from tfrl.system.errors import UserError, one_line

_lock = threading.Lock()


def register_from_plugins(env_id: str, module: str) -> None:
    """Runs the entry points that may register this id, until one has.

    module: the one named before the id, or empty.
    """
    namespace, package = env_id.rpartition("/")[0], module.partition(".")[0]
    with _lock:
        for plugin in importlib.metadata.entry_points(group="gymnasium.envs"):
            if env_id in gym.registry:
                return
            is_in_package = plugin.module.partition(".")[0] == package
            if plugin.name == namespace or is_in_package or plugin.name == "__root__":
                _run(plugin, namespace)


def _run(plugin: importlib.metadata.EntryPoint, namespace: str) -> None:
    """By Gymnasium's convention, an entry point's name is the namespace of its ids."""
    before = registration.current_namespace
    # Gymnasium's own `namespace` context would leave this set after an error.
    registration.current_namespace = namespace if plugin.name == namespace else before
    try:
        if callable(register := plugin.load()):
            register()
    except Exception as error:
        raise UserError(
            f"--env_type: {plugin.value} could not register its environments. Repair or upgrade "
            f"that package. {one_line(error)}"
        ) from error
    finally:
        registration.current_namespace = before
