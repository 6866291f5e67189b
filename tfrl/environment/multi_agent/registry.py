"""Finds environments by their ids in PettingZoo's registry, such as classic/connect_four-v3."""

import functools
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

from tfrl.environment.opening import extras
from tfrl.system.errors import UserError

_PACKAGES = dict.fromkeys(("atari", "butterfly", "classic", "sisl"), "pettingzoo") | {"mpe": "mpe2"}
"""The package that registers each namespace when it is imported."""


def find_game(name: str) -> Callable[..., Any] | None:
    """What makes the game of this id, in its AEC form if it has both. None if there is none."""
    namespace, slash, _ = name.partition("/")
    if slash and (package := _PACKAGES.get(namespace)):
        extras.require_extra(package, "pettingzoo", name)
        importlib.import_module(package)
    game_id = re.sub(r"_v(?=\d+$)", "-v", name)  # PettingZoo takes both spellings.
    for form, registry in _registries().items():
        if game_id in registry:
            return functools.partial(_make, form, game_id)
    return None


def game_ids() -> list[str]:
    """Those registered so far, for a suggestion."""
    return list(dict.fromkeys(each for registry in _registries().values() for each in registry))


def _registries() -> dict[str, dict[str, Any]]:
    library = sys.modules.get("pettingzoo")
    return {"aec": library.aec_registry, "parallel": library.parallel_registry} if library else {}


def _make(form: Any, game_id: str, /, **arguments: Any) -> Any:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    try:
        return pettingzoo.make(form, game_id, **arguments)
    except FailedToImport as error:
        raise UserError(f"{game_id} lacks a package ({error.__cause__}). {error}") from error
