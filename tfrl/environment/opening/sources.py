"""Resolves --env_type: an id in Gymnasium's or PettingZoo's registry, or the user's own code."""

import functools
import importlib
import importlib.metadata
import inspect
import os
import re
import sys
import threading
import types
import zlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.opening import atari, extras
from tfrl.system.errors import UserError, one_line, suggestion
from tfrl.system.imports import load_module
from tfrl.system.processes.portable import UNNAMED, Portable, importable_name

_plugin_lock = threading.Lock()
_PACKAGES = dict.fromkeys(("atari", "butterfly", "classic", "sisl"), "pettingzoo") | {"mpe": "mpe2"}
"""The package that registers each of PettingZoo's namespaces when it is imported."""


def find_source(config: EnvironmentConfig) -> EnvSpec | Callable[..., Any]:
    """Resolves --env_type to a registry entry, or to the user's class or factory."""
    env_type = config.env_type
    if config.factory:
        extras.import_family(env_type)
        return config.factory.open()
    if config.is_absent:
        raise UserError("This needs an environment, and there is only a log. Give --env_type.")
    if env_type.startswith(UNNAMED):
        raise UserError(
            "This run's environment came from a Python function that cannot be imported. "
            "In Python, pass it again as `env`. To test, export or record the run, you can also "
            "name it with --env_type."
        )
    location, _, name = env_type.rpartition(":")
    if not location and name.endswith(".py"):
        raise UserError(f"--env_type={env_type}: name the class too, as in {env_type}:MyEnv.")
    if (package := location.partition(".")[0]) in ("pettingzoo", "mpe2") and ".py" not in location:
        extras.require_extra(package, "pettingzoo", env_type)
    if not location and name.partition(".")[0] in ("pettingzoo", "mpe2"):
        raise UserError(f"--env_type={env_type}: name the function too, as in {env_type}:env.")
    module = load_module(location, "env_type") if location else None
    if module is not None and callable(getattr(module, name, None)):
        return getattr(module, name)
    if name not in gym.registry and (game := _find_game(name)):
        return game
    extras.import_family(name)
    if name not in gym.registry and atari.names_a_game(env_type):
        extras.import_family(name, extras.ATARI)
    if name not in gym.registry:
        _register_from_plugins(name, location)
    if name in gym.registry:
        return gym.registry[name]
    known = [each for ids in (gym.registry, *_game_registries().values()) for each in ids]
    if module is not None:
        raise UserError(
            f"--env_type: {location} neither defines nor registers '{name}'."
            + suggestion(name, [*dir(module), *known])
        )
    raise UserError(
        f"--env_type={env_type} is not a registered environment.{suggestion(name, known)} "
        "For your own, use path/to/file.py:Class or module:Id."
    )


def load_entry(entry: Any) -> Any:
    """The class or function behind a registry's entry point."""
    return load_env_creator(entry) if isinstance(entry, str) else entry


def _register_from_plugins(env_id: str, module: str) -> None:
    """Runs the `gymnasium.envs` entry points that may register this id, until one has. Gymnasium
    stopped loading these in version 1.0, but packages such as MinAtar still rely on them.

    module: the one named before the id, or empty.
    """
    namespace, package = env_id.rpartition("/")[0], module.partition(".")[0]
    with _plugin_lock:
        for plugin in importlib.metadata.entry_points(group="gymnasium.envs"):
            if env_id in gym.registry:
                return
            is_in_package = plugin.module.partition(".")[0] == package
            if plugin.name == namespace or is_in_package or plugin.name == "__root__":
                _run_plugin(plugin, namespace)


def _run_plugin(plugin: importlib.metadata.EntryPoint, namespace: str) -> None:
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


def _find_game(name: str) -> Callable[..., Any] | None:
    """What makes the game of this id, in its AEC form if it has both. None if there is none."""
    namespace, slash, _ = name.partition("/")
    if slash and (package := _PACKAGES.get(namespace)):
        extras.require_extra(package, "pettingzoo", name)
        importlib.import_module(package)
    game_id = re.sub(r"_v(?=\d+$)", "-v", name)  # PettingZoo takes both spellings.
    for form, registry in _game_registries().items():
        if game_id in registry:
            return functools.partial(_make_game, form, game_id)
    return None


def _game_registries() -> dict[str, dict[str, Any]]:
    library = sys.modules.get("pettingzoo")
    return {"aec": library.aec_registry, "parallel": library.parallel_registry} if library else {}


def _make_game(form: Any, game_id: str, /, **arguments: Any) -> Any:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    try:
        return pettingzoo.make(form, game_id, **arguments)
    except FailedToImport as error:
        raise UserError(f"{game_id} lacks a package ({error.__cause__}). {error}") from error


class PythonFactory(Portable):
    """Wraps a function or class that makes environments, or a Gymnasium registry entry that the
    caller's program may have added. It is never stored.
    """

    description = "The environment factory"

    @property
    def env_type(self) -> str:
        if isinstance(factory := self.open(), EnvSpec):
            return factory.id
        name = getattr(factory, "__name__", "factory").strip("<>")
        return importable_name(factory) or f"{UNNAMED}{name}-{_fingerprint(factory)}"


def _fingerprint(factory: Callable[..., Any]) -> str:
    """A hash of the plain values in a factory, which tells apart two lambdas of one name."""
    return f"{zlib.crc32(repr(_outline(factory, depth=5)).encode()):08x}"


def _outline(value: Any, depth: int) -> Any:
    if isinstance(value, int | float | str | bytes | os.PathLike | None):
        return value
    parts: Any = ()
    if isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, types.FunctionType):
        code, held = value.__code__, inspect.getclosurevars(value)
        parts = code.co_consts, code.co_names, value.__defaults__, value.__kwdefaults__
        parts += tuple(sorted({**held.globals, **held.nonlocals}.items()))
    elif isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else value
    inner = [_outline(each, depth - 1) for each in parts] if depth else []
    return getattr(value, "__name__", type(value).__name__), inner
