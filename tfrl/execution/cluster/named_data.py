"""Decides which files a run's settings name for its workers. Text may match a path by chance."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrl.runs.folder import RunFolder
from tfrl.system.messages import log
from tfrl.system.working_folder import start_folder

_NAMES_A_PLACE = re.compile(r"dir|folder|path|root|file|data|source|location", re.IGNORECASE)
_ZARR_HEADERS = (".zarray", ".zattrs", ".zgroup", ".zmetadata")
"""They are hidden, but a Zarr array cannot be read without them."""


def named_paths(value: Any, name: str = "") -> Iterator[Path]:
    """The files, and the folders given by relative paths, in an environment's arguments."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from named_paths(each, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for each in value:
            yield from named_paths(each, name)
    elif isinstance(value, str) and _is_to_send(name, value):
        yield Path(os.path.normpath(start_folder() / value))


def visible_files(folder: Path, pattern: str = "*") -> Iterator[Path]:
    """The files beneath a folder, without hidden ones such as .env and all in .git."""
    for place, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if each[0] != "." and each != "__pycache__"]
        paths = (Path(place, each) for each in names if each[0] != "." or each in _ZARR_HEADERS)
        yield from (path for path in paths if path.match(pattern) and path.is_file())


def _is_to_send(name: str, text: str) -> bool:
    path = start_folder() / text
    is_folder = bool(text) and os.path.isdir(path) and not os.path.isabs(text)
    if not is_folder and not os.path.isfile(path):
        return False
    is_place = bool(_NAMES_A_PLACE.search(name))
    if is_folder and start_folder().is_relative_to(path.resolve()):
        if is_place:
            log.info(
                f"  Ray: {name} is '{text}', which holds the whole working folder and is not sent. "
                "Name what the workers need in --ray_files."
            )
        return False
    if "/" in text or is_place or text == name.rpartition(".")[2]:
        return True
    if (is_folder and not RunFolder(path).is_run()) or text.startswith("."):
        log.info(
            f"  Ray: {name} is '{text}', which is taken as a word. If the workers need the "
            f"{'folder' if is_folder else 'file'} of that name, add --ray_files={text}"
        )
        return False
    return True
