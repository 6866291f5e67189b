"""The user's code and files that a run's settings name: whether they are trusted, whether they have
changed, and how they are found from any working folder.
"""

import contextlib
import hashlib
import inspect
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
from optree import tree_map

from tfrl.config.fields import Trait, flags_with, flatten_config, format_value
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system import imports
from tfrl.system.errors import UserError
from tfrl.system.files import start_folder, user_path

_PATH_FLAGS = ("preset", "initialize_from")
RANDOM = "random"


def names_a_rule(entry: str) -> bool:
    is_code = ":" in entry and not user_path(entry).exists()
    is_named = is_code or entry.lower() == RANDOM or entry.endswith(".py")
    return is_named or RunFolder(user_path(entry)).is_run()


def check_code_is_trusted(
    folder: RunFolder,
    settings: Mapping[str, Any],
    trusted: tuple[str, ...] = (),
    needed: Trait = Trait.CODE,
) -> None:
    """Raises if a run's stored settings would import a file from an untrusted place.

    A run's folder may come from anyone, so its settings alone must not run arbitrary files.
    trusted: files and folders that the user has named. needed: the kinds of code to be imported.
    """
    places = [".", *sys.path, *trusted, *imports.loaded_files.values()]
    roots = [user_path(each).resolve() for each in places]
    for flag, location, _ in _references(settings, needed):
        path = user_path(location).resolve()
        if location.endswith(".py") and not any(path.is_relative_to(root) for root in roots):
            raise UserError(
                f"The run in {folder} has --{flag}={format_value(settings[flag])}, which is "
                "neither under the current folder nor on Python's import path. If you trust that "
                f"file, add --trust_code={path}, or put its folder on PYTHONPATH."
            )


def code_digests(config: TrainConfig, kinds: Trait = Trait.CODE) -> dict[str, str]:
    """Maps each imported `location:name` reference to a hash of the files that define it, and a
    log of demonstrations to its own.
    """
    references = _references(flatten_config(config), kinds)
    digests = {f"{location}:{name}": _digest(location, name) for _, location, name in references}
    log = config.demonstrations.demonstrations
    if Trait.TRAINING_CODE in kinds and os.path.isfile(user_path(log)):
        with user_path(log).open("rb") as file:
            digests[log] = hashlib.file_digest(file, "sha256").hexdigest()
    return {reference: digest for reference, digest in digests.items() if digest}


def edited_code(
    stored: Mapping[str, str], config: TrainConfig, kinds: Trait = Trait.CODE
) -> dict[str, str]:
    """The stored references whose code no longer matches its hash, with their new hashes."""
    now = {stored_spelling(k, stored): v for k, v in code_digests(config, kinds).items()}
    return {name: digest for name, digest in now.items() if stored.get(name, digest) != digest}


def stored_spelling(reference: str, stored: Mapping[str, str]) -> str:
    """The stored reference to the same name in a file of the same name, or else this one."""
    alike = (each for each in stored if Path(each).name == Path(reference).name)
    return reference if reference in stored else next(alike, reference)


def is_same_code(flag: str, given: Any, stored: Any, digests: Mapping[str, str]) -> bool:
    """Whether a flag's value names the stored one's code, unchanged, in another place or way."""

    def is_same(new: str, old: str) -> bool:
        location, _, name = new.rpartition(":")
        if new == old or old not in digests or not location or not old.endswith(f":{name}"):
            return new == old
        with contextlib.suppress(UserError):
            imports.load_module(location, flag)
        return _digest(location, name) == digests[old]

    if flag not in flags_with(TrainConfig, Trait.CODE):
        return False
    new, old = ([each] if isinstance(each, str) else each for each in (given, stored))
    return len(new) == len(old) and all(map(is_same, new, old))


def flags_to_reopen(folder: RunFolder, config: TrainConfig) -> str:
    """The flags that a later command needs to open this run, for use in printed hints."""
    locations = named_locations(flatten_config(config))
    files = {user_path(each).resolve() for _, each in locations if each.endswith(".py")}
    flags = f"--log_dir={shlex.quote(str(folder))}"
    if outside := sorted(str(path) for path in files if not path.is_relative_to(start_folder())):
        flags += f" --trust_code={shlex.quote(','.join(outside))}"
    return flags


def named_locations(
    settings: Mapping[str, Any], kinds: Trait = Trait.CODE
) -> list[tuple[str, str]]:
    """(flag, module or file) for each code reference in the settings."""
    return [(flag, location) for flag, location, _ in _references(settings, kinds)]


def _references(settings: Mapping[str, Any], kinds: Trait) -> Iterator[tuple[str, str, str]]:
    """Yields (flag, module or file, name within it) for each code reference."""
    for flag in flags_with(TrainConfig, kinds):
        value = settings.get(flag, ())
        for reference in (value,) if isinstance(value, str) else value:
            location, _, name = reference.rpartition(":")
            if location:
                yield flag, location, name


def _digest(location: str, name: str) -> str | None:
    try:
        texts = [path.read_bytes() for path in sorted(set(_files_of(location, name)))]
    except OSError:
        return None
    return hashlib.sha256(b"".join(texts).replace(b"\r\n", b"\n")).hexdigest() if texts else None


def _files_of(location: str, name: str) -> Iterator[Path]:
    """Yields the referenced file, and the file that defines the object, which may differ."""
    if location.endswith(".py"):
        yield user_path(location).resolve()
    module = imports.loaded_module(location)
    found = getattr(module, name, None)
    if module and found is None and name in gym.registry:
        entry = gym.registry[name].entry_point
        found = sys.modules.get(entry.partition(":")[0]) if isinstance(entry, str) else entry
    for each in filter(None, (module, found)):
        with contextlib.suppress(TypeError):
            yield Path(inspect.getfile(each)).resolve()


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
