"""Loads the code that a flag names as `module:name` or `path/to/file.py:name`."""

import contextlib
import hashlib
import importlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from tfrl.system.errors import UserError, one_line, suggestion
from tfrl.system.files import start_folder, user_path
from tfrl.system.global_generators import GlobalGenerators
from tfrl.system.messages import without_tensorflow_noise
from tfrl.system.processes.portable import UNNAMED, Portable, importable_name

ROOT_VARIABLE = "TFRL_SHIPPED_FILES"
_IMPORT_SEED = 0
"""What a module draws while it is imported must be the same in every process and run."""
_lock = threading.RLock()
_entered_folders: dict[tuple[Path, str], Path] = {}
loaded_files: dict[str, str] = {}
"""Paths by module name, so that child processes can find the classes that they are sent."""


class ClassReference(str):
    """The stored name of a class or a rule that was passed from Python, which it also holds."""

    portable: Portable

    @classmethod
    def of(cls, kind: Any) -> "ClassReference":
        short = getattr(kind, "__name__", type(kind).__name__)
        name = importable_name(kind) or f"{UNNAMED}{short}"
        if not name.startswith(UNNAMED) and kind.__module__ in loaded_files:
            name = f"{loaded_files[kind.__module__]}:{short}"
        reference = cls(name)
        reference.portable = Portable(kind)
        reference.portable.description = (
            f"The {'class' if isinstance(kind, type) else 'rule'} {short}"
        )
        return reference


def is_available(reference: str) -> bool:
    """Whether the class can be loaded: not if it existed only in an earlier Python program."""
    return isinstance(reference, ClassReference) or not reference.startswith(UNNAMED)


def load_class(reference: str, flag: str, built_in: Mapping[str, type]) -> type:
    """The class that a flag names: a built-in one, `module:Class` or `file.py:Class`."""
    if reference in built_in:
        return built_in[reference]
    if isinstance(reference, ClassReference):
        return reference.portable.open()
    if not is_available(reference):
        raise UserError(
            f"--{flag}: this run's {reference.removeprefix(UNNAMED)} came from a Python program "
            f"and cannot be imported. Pass the class again, as '{flag}' in the config."
        )
    if reference.endswith(".py"):
        raise UserError(f"--{flag}={reference}: name the class too, as in {reference}:MyClass.")
    if ":" not in reference:  # Short names, such as sac and a2c, are alike without being typos.
        raise UserError(
            f"--{flag}={reference}: choose from {', '.join(built_in)}, or give file.py:Class."
            + suggestion(reference, (name for name in built_in if len(name) > 4))
        )
    found = load_object(reference, flag)
    if not isinstance(found, type):
        raise UserError(f"--{flag}: {reference} is a {type(found).__name__}, not a class.")
    return found


def class_name(reference: str) -> str:
    """The class's name in a reference: MyClass, from file.py:MyClass."""
    return reference.rpartition(":")[2]


def snake_case(name: str) -> str:
    """Converts MyClass to my_class."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def load_object(reference: str, flag: str) -> Any:
    """Imports `module:name` or `file.py:name`. Error messages name `flag`."""
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise UserError(f"--{flag}: write '{reference}' as module:name or path/to/file.py:name.")
    module = load_module(location, flag)
    if not hasattr(module, name):
        raise UserError(f"--{flag}: {location} defines no '{name}'.{suggestion(name, dir(module))}")
    return getattr(module, name)


def load_module(location: str, flag: str) -> ModuleType:
    with _lock, without_tensorflow_noise(), _entering_again(location):
        _add_to_import_path(start_folder())
        try:
            if location.endswith(".py"):
                return _load_file(worker_copy(user_path(location)).resolve(), flag)
            with (
                contextlib.nullcontext()
                if location in sys.modules
                else GlobalGenerators(_IMPORT_SEED)
            ):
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


@contextlib.contextmanager
def _entering_again(location: str) -> Iterator[None]:
    """Repeats a module's os.chdir for later commands, since each undoes it and only one imports."""
    before = Path.cwd()
    yield
    if Path.cwd() != before:
        _entered_folders[start_folder(), location] = Path.cwd()
    elif before == start_folder() and (folder := _entered_folders.get((before, location))):
        os.chdir(folder)


def loaded_module(location: str) -> ModuleType | None:
    """The module at this location if it has been imported already, otherwise None."""
    is_file = location.endswith(".py")
    return sys.modules.get(_module_name(user_path(location).resolve()) if is_file else location)


def path_under(root: Path, path: Path) -> Path:
    """The absolute `path`, placed under `root`."""
    return root / path.relative_to(path.anchor)


def worker_copy(path: Path) -> Path:
    """On a cluster's worker, the copy of the driver's file at this path, if there is one."""
    root = os.environ.get(ROOT_VARIABLE)
    copy = path_under(Path(root), path) if root and path.is_absolute() else path
    return copy if os.path.exists(copy) else path


def _module_name(path: Path) -> str:
    """A file's module name: the same on the driver and on workers, so they can exchange objects."""
    if (root := os.environ.get(ROOT_VARIABLE)) and path.is_relative_to(root):
        path = path.anchor / path.relative_to(root)
    return f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"


def _add_to_import_path(folder: Path) -> None:
    # Appended, so that a user's test.py or random.py cannot shadow an installed module.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _load_file(path: Path, flag: str) -> ModuleType:
    name = _module_name(path)
    if name in sys.modules:
        return sys.modules[name]
    if not path.is_file():
        raise UserError(f"--{flag}: there is no file {path}. Paths start from the current folder.")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    _add_to_import_path(path.parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with GlobalGenerators(_IMPORT_SEED):
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    loaded_files[name] = str(path)
    return module
