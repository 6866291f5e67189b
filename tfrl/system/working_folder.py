"""The folder that a command's relative paths start from, even if an environment calls os.chdir."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_starts: list[Path] = []


def start_folder() -> Path:
    return _starts[-1] if _starts else Path.cwd()


def start_in(folder: Path) -> None:
    """Fixes the folder for the rest of this process, which works for a command."""
    os.chdir(folder)
    _starts[:] = [folder]


@contextlib.contextmanager
def fixed_working_folder() -> Iterator[None]:
    """Fixes the folder for one command, and goes back to it afterwards."""
    _starts.append(folder := start_folder())
    try:
        yield
    finally:
        _starts.remove(folder)
        with contextlib.suppress(FileNotFoundError):
            os.chdir(folder)
