"""An environment factory that a Python caller passed in place of a name."""

import functools
import inspect
import os
import types
import zlib
from collections.abc import Callable
from typing import Any

from gymnasium.envs.registration import EnvSpec

from tfrl.system.processes.portable import UNNAMED, Portable, importable_name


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
