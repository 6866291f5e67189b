"""The command that installs one of tfrl's extras."""

import importlib.metadata
import shlex
import sys
from pathlib import Path


def install_command(extra: str) -> str:
    """Names the extra's own requirements, since PyPI has no tfrl and its source may be gone."""
    return shlex.join([sys.executable, "-m", "pip", "install", *_requirements(extra)])


def _requirements(extra: str) -> list[str]:
    from packaging.requirements import Requirement  # Slow to import, and seldom needed.

    try:
        declared = [Requirement(each) for each in importlib.metadata.requires("tfrl") or ()]
    except importlib.metadata.PackageNotFoundError:  # It runs from its source folder.
        return [f"{Path(__file__).parents[2]}[{extra}]"]
    return [
        str(each).partition(";")[0]
        for each in declared
        if each.marker and each.marker.evaluate({"extra": extra})
    ]
