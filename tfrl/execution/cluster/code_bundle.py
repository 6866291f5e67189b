"""Ships the user's code and small data files to workers that share no disk with the driver.

They are unpacked under a scratch folder that stands for the driver's root, so every path, relative
or absolute, keeps its meaning. A node that has them all already uses its own.
"""

import contextlib
import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.config.fields import Trait, flatten_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.named_code import named_locations
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system import imports
from tfrl.system.errors import UserError
from tfrl.system.files import start_folder, start_in, user_path
from tfrl.system.messages import log
from tfrl.system.version import __version__

MAX_BYTES = 200 << 20
_NAMES_A_PLACE = re.compile(r"dir|folder|path|root|file|data|source|location", re.IGNORECASE)
_ZARR_HEADERS = (".zarray", ".zattrs", ".zgroup", ".zmetadata")
"""They are hidden, but a Zarr array cannot be read without them."""


class CodeBundle(NamedTuple):
    """The user's files, with the driver's working folder and import path."""

    files: dict[str, bytes]
    """File contents, by absolute path."""
    whole_folders: list[Path]
    """The folders whose visible files are all shipped. Others may be only partly in `files`."""
    folder: str
    import_path: list[str]
    loaded_files: list[str]
    """The Python files that flags name by path, which a worker imports at once."""
    version: str

    def unpack(self, root: Path) -> None:
        """On a worker: writes the files under `root`, and recreates the driver's imports."""
        if self.version != __version__:
            raise UserError(f"A node has tfrl {__version__}. Install {self.version} there too.")
        if os.path.isdir(self.folder) and all(map(self._has_same_file, self.files)):
            root = Path("/")
        else:
            for name, content in self.files.items():
                path = imports.path_under(root, Path(name))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        os.environ[imports.ROOT_VARIABLE] = str(root)
        folder = imports.path_under(root, Path(self.folder))
        folder.mkdir(parents=True, exist_ok=True)
        start_in(folder)
        for entry in self.import_path:
            if (copy := imports.path_under(root, Path(entry))).is_dir():
                place = sys.path.index(entry) if entry in sys.path else len(sys.path)
                sys.path.insert(place, str(copy))
        for name in self.loaded_files:
            imports.load_module(name, "env_type")

    def with_local_paths(self, value: Any) -> Any:
        """Rewrites absolute paths in an --env_kwargs value to the worker's copies."""
        if isinstance(value, dict):
            return {key: self.with_local_paths(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.with_local_paths(each) for each in value]
        if isinstance(value, str) and os.path.isabs(value):
            path = Path(os.path.normpath(value))
            if str(path) in self.files or any(map(path.is_relative_to, self.whole_folders)):
                return str(imports.worker_copy(path))
        return value

    def _has_same_file(self, name: str) -> bool:
        with contextlib.suppress(OSError):
            return Path(name).read_bytes() == self.files[name]
        return False


def pack(config: TrainConfig, extra: tuple[str, ...]) -> CodeBundle:
    """Bundles the user's code, the files that --env_kwargs names, and `extra` (--ray_files)."""
    wanted = [Path(os.path.normpath(start_folder() / user_path(each))) for each in extra]
    if missing := [each for each in wanted if not each.exists()]:
        raise UserError(f"--ray_files: there is no {missing[0]}.")
    settings = flatten_config(config)
    for flag in (each for each in settings if each.endswith("env_kwargs")):
        wanted += named_paths(settings[flag])
    paths = {
        each for path in wanted for each in ([path] if path.is_file() else visible_files(path))
    }
    paths |= set(_code(settings))
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        largest = max(paths, key=lambda path: path.stat().st_size)
        raise UserError(
            f"The files for the workers exceed {MAX_BYTES >> 20} MB, the largest being {largest}. "
            "Put large data on every node, and name their folder by its absolute path."
        )
    named = named_locations(settings, Trait.ENVIRONMENT_CODE | Trait.POLICY_CODE)
    loaded = [str(user_path(each).resolve()) for _, each in named if each.endswith(".py")]
    files = {os.path.normpath(path): path.read_bytes() for path in paths}
    entries = [
        os.path.abspath(each) for each in sys.path if not _is_installed(Path(each).absolute())
    ]
    folders = list(filter(Path.is_dir, wanted))
    return CodeBundle(files, folders, str(start_folder()), entries, loaded, __version__)


def _code(settings: dict[str, Any]) -> Iterator[Path]:
    """Yields the imported source files that are not installed, and neighbours they may import."""
    for flag, location in named_locations(settings):
        with contextlib.suppress(UserError):  # Such as scale:2, which names no code.
            imports.load_module(location, flag)
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if module)
    imported = {Path(each) for each in files if isinstance(each, str) and os.path.isabs(each)}
    # Libraries such as AutoGraph generate modules there, beside files that are anyone's.
    temporary = Path(tempfile.gettempdir())
    if temporary.resolve() not in (Path(each).resolve() for each in sys.path):
        imported = {path for path in imported if path.parent != temporary}
    for folder in (each for each in {path.parent for path in imported} if not _is_installed(each)):
        if (folder / "__init__.py").exists():
            yield from visible_files(folder, "*.py")
        yield from (
            path
            for path in folder.glob("*.py")
            if path.is_file() and (path in imported or not path.name.startswith("."))
        )


def _is_installed(path: Path) -> bool:
    places = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(map(path.is_relative_to, [*places, str(Path(__file__).parents[2])]))


def named_paths(value: Any, name: str = "") -> Iterator[Path]:
    """The files, and the folders given by relative paths, in an environment's arguments. Text may
    match a path by chance.
    """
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
