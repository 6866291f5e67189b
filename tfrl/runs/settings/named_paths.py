"""The files that a run's settings name, so that it opens from any working folder."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from optree import tree_map

from tfrl.config.fields import Trait, flags_with
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.working_folder import start_folder

_PATH_FLAGS = ("preset", "initialize_from")


def anchored(settings: Mapping[str, Any], start: Path) -> dict[str, Any]:
    """The settings with an absolute path for each file that is found from the folder `start`."""
    return _map_paths(settings, lambda text: str(_find(text, start) or text))


def relocated(settings: Mapping[str, Any], start: Path) -> dict[str, Any]:
    """As `anchored`, but only for the files that are not found from the current folder."""

    def move(text: str) -> str:
        return text if _find(text, start_folder()) else str(_find(text, start) or text)

    return _map_paths(settings, move)


def _find(text: str, start: Path) -> Path | None:
    """The path that the text names, if any. A bare word is an option, whatever folders exist."""
    path = start / os.path.expanduser(text)
    is_bare = "." not in text and "/" not in text
    is_found = os.path.exists(path / "checkpoints" if is_bare else path)
    return path.resolve() if text.strip("./") and is_found else None


def _map_paths(settings: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    def in_reference(reference: str) -> str:
        location, _, name = reference.rpartition(":")
        moved = change(location) if location.endswith(".py") else location
        return reference if moved == location else f"{moved}:{name}"  # It may hold a class.

    def in_text(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    code, mapped = flags_with(TrainConfig, Trait.CODE), dict(settings)
    with_rules = flags_with(TrainConfig, Trait.TAKES_RULES)
    for flag, value in settings.items():
        if flag in with_rules:
            mapped[flag] = tree_map(lambda x: in_reference(x) if ":" in x else change(x), value)
        elif flag in code:
            mapped[flag] = tree_map(in_reference, value)
        elif flag in _PATH_FLAGS or isinstance(value, dict):
            mapped[flag] = tree_map(in_text, value)
    return mapped
