"""Loads the code that a flag names as `module:name` or `path/to/file.py:name`."""

import hashlib
import importlib
import importlib.util
import os
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Any

from tfrl.config.fields import user_path
from tfrl.errors import UserError, one_line, suggestion
from tfrl.notices import without_tensorflow_noise

ROOT_VARIABLE = "TFRL_SHIPPED_FILES"
_lock = threading.RLock()
loaded_files: dict[str, str] = {}
"""Paths by module name, so that child processes can find the classes that they are sent."""


def load_object(reference: str, flag: str) -> Any:
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise UserError(f"--{flag}: write '{reference}' as module:name or path/to/file.py:name.")
    module = load_module(location, flag)
    if not hasattr(module, name):
        raise UserError(f"--{flag}: {location} defines no '{name}'.{suggestion(name, dir(module))}")
    return getattr(module, name)


def load_module(location: str, flag: str) -> ModuleType:
    with _lock, without_tensorflow_noise():
        _search(Path.cwd())
        try:
            if location.endswith(".py"):
                return _load_file(shipped(user_path(location)).resolve(), flag)
            return importlib.import_module(location)
        except UserError:
            raise
        except ModuleNotFoundError as error:
            raise UserError(
                f"--{flag}: cannot import {location}: there is no module '{error.name}'. "
                "Install it, or run from the folder that holds it."
            ) from error
        except Exception as error:
            raise UserError(
                f"--{flag}: importing {location} failed with {one_line(error)}"
            ) from error


def loaded_module(location: str) -> ModuleType | None:
    """Without importing it."""
    is_file = location.endswith(".py")
    return sys.modules.get(_name_of(user_path(location).resolve()) if is_file else location)


def under(root: Path, path: Path) -> Path:
    return root / path.relative_to(path.anchor)


def shipped(path: Path) -> Path:
    """On a cluster's worker, the copy of the driver's file at this path, if there is one."""
    root = os.environ.get(ROOT_VARIABLE)
    copy = under(Path(root), path) if root and path.is_absolute() else path
    return copy if os.path.exists(copy) else path


def _name_of(path: Path) -> str:
    """The same for the driver's file and a worker's copy, so that they can exchange objects."""
    if (root := os.environ.get(ROOT_VARIABLE)) and path.is_relative_to(root):
        path = path.anchor / path.relative_to(root)
    return f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"


def _search(folder: Path) -> None:
    # Appended, so that a user's test.py or random.py cannot shadow an installed module.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _load_file(path: Path, flag: str) -> ModuleType:
    name = _name_of(path)
    if name in sys.modules:
        return sys.modules[name]
    if not path.is_file():
        raise UserError(f"--{flag}: there is no file {path}. Paths start from the current folder.")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    _search(path.parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    loaded_files[name] = str(path)
    return module
