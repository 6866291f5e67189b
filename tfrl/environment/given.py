"""An environment factory that a Python caller handed over, in place of a name."""

import contextlib
import functools
import inspect
import os
import sys
import types
import zlib
from collections.abc import Callable
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec

from tfrl.errors import UserError

UNNAMED = "<python>:"
"""Starts the `env_type` of a factory that another process could not import."""


class GivenFactory:
    """It reaches child processes by value, if it can, and is never stored. So does an entry of
    Gymnasium's registry, which the caller's own program may have made.
    """

    def __init__(self, factory: Callable[..., Any] | EnvSpec) -> None:
        self._factory: Callable[..., Any] | EnvSpec | None = factory

    @property
    def env_type(self) -> str:
        if isinstance(factory := self.open(), EnvSpec):
            return factory.id
        module, name = getattr(factory, "__module__", ""), getattr(factory, "__name__", "factory")
        is_importable = (
            module != "__main__" and getattr(sys.modules.get(module), name, 0) is factory
        )
        return (
            f"{module}:{name}"
            if is_importable
            else f"{UNNAMED}{name.strip('<>')}-{_fingerprint(factory)}"
        )

    @property
    def can_travel(self) -> bool:
        return self._packed is not None

    def check_can_travel(self) -> None:
        if not self.can_travel:
            raise UserError(
                "The environment factory holds something that cannot be sent to another process, "
                "such as a lock or a connection. Make that inside the factory."
            )

    def open(self) -> Callable[..., Any] | EnvSpec:
        if self._factory is None:
            self.check_can_travel()
            self._factory = cloudpickle.loads(self._packed)
        return self._factory

    @functools.cached_property
    def _packed(self) -> bytes | None:
        with contextlib.suppress(Exception):
            return cloudpickle.dumps(self._factory)
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {"_factory": None, "_packed": self._packed}


def _fingerprint(factory: Callable[..., Any]) -> str:
    """Tells apart factories of one name, such as two lambdas, by the plain values in them."""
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
