"""A run's config.json: its settings, and their history."""

import contextlib
import importlib.metadata
import json
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.config.fields import Trait, build_config, flags_with, flatten_config
from tfrl.environment.table_layout import read_layout
from tfrl.runs.columns_file import read_columns
from tfrl.runs.folder import RunFolder
from tfrl.runs.migrations import FORMAT_VERSION, check_format, migrated_config
from tfrl.runs.settings.named_code import (
    anchored,
    code_digests,
    edited_code,
    is_same_code,
    relocated,
    stored_spelling,
)
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError
from tfrl.system.files import start_folder, write_text
from tfrl.system.masking import masked, secrets_in
from tfrl.system.version import __version__

NOT_STORED = flags_with(TrainConfig, Trait.NOT_STORED)
_PACKAGES = ("tensorflow", "keras", "gymnasium", "numpy")


class StoredConfig(NamedTuple):
    """The contents of a run's config.json."""

    config: TrainConfig
    changes: list[dict[str, Any]]
    versions: dict[str, str]
    code: dict[str, str]
    """A hash for each piece of code that the settings name."""
    working_folder: str
    """Where its relative paths start."""
    folder: RunFolder

    @property
    def starts(self) -> list[Path]:
        """The working folder or, if it is gone, those above the run: logs/ tends to be in one."""
        is_known = os.path.isdir(self.working_folder)
        return [Path(self.working_folder)] if is_known else list(self.folder.path.resolve().parents)

    def located(self) -> TrainConfig:
        """The config, with paths that lead from the current folder to the run's files, and with
        the layout of its table or its log.
        """
        values = flatten_config(self.config)
        for start in self.starts:
            values = relocated(values, start)
        layouts: dict[str, Any] = {"table_layout": read_layout(self.folder.path)}
        layouts["columns"] = read_columns(self.folder)
        return build_config(TrainConfig, values).with_environment(**layouts)

    def same_paths(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The stored spelling of those values that name the same files by other paths."""
        stored, given = flatten_config(self.config), anchored(values, start_folder())
        readings = [anchored(stored, start) for start in (*self.starts, start_folder())]
        return {
            name: stored[name]
            for name, value in values.items()
            if value != stored[name] and any(given[name] == each[name] for each in readings)
        }

    def differing(self, values: Mapping[str, Any]) -> list[str]:
        """The flags whose values differ from the stored ones, by more than where a file lies."""
        stored, same = flatten_config(self.config), self.same_paths(values)
        return [
            name
            for name, value in values.items()
            if name not in (*NOT_STORED, *same)
            and value != stored[name]
            and not is_same_code(name, value, stored[name], self.code)
        ]


def read_stored(folder: RunFolder) -> StoredConfig:
    path = folder.config
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format_version"], path)
        stored = migrated_config(stored)
        return StoredConfig(
            _config_of(stored["config"], path),
            masked(list(stored["changes"])),
            dict(stored["versions"]),
            stored["code"],
            str(stored["working_folder"]),
            folder,
        )
    except PermissionError:
        raise UserError(
            f"{path} cannot be read. One that holds a secret is its owner's alone: ask for access."
        ) from None
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(
            f"{path} is damaged or is not tfrl's. Restore it, or choose another folder."
        ) from None


def _config_of(values: dict[str, Any], path: Path) -> TrainConfig:
    try:
        return build_config(TrainConfig, values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def write_config(folder: RunFolder, config: TrainConfig, global_step: int) -> None:
    """Writes config.json. On resuming, it also adds the changed settings to the stored history."""
    values = flatten_config(config, without=Trait.NOT_STORED)
    changes: list[dict[str, Any]] = []
    code, working_folder = code_digests(config), str(start_folder())
    if global_step:
        before = read_stored(folder)
        changes, old = before.changes, flatten_config(before.config)
        if same := before.same_paths(values):
            # The first spelling stays, since the run's tests and comparisons know it by that.
            values |= same
            working_folder = before.working_folder
            code = {stored_spelling(name, before.code): each for name, each in code.items()}
        changed = {k: {"from": old[k], "to": v} for k, v in values.items() if old[k] != v}
        for name, digest in edited_code(before.code, config).items():
            changed[f"code of {name}"] = {"from": before.code[name][:8], "to": digest[:8]}
        if changed:
            changes.append({"global_step": global_step, "settings": changed})
    versions = {"tfrl": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    stored = {
        "format_version": FORMAT_VERSION,
        "config": values,
        "versions": versions,
        "code": code,
        "working_folder": working_folder,
        "changes": masked(changes),
    }
    text = json.dumps(stored, indent=2) + "\n"
    write_text(folder.config, text, is_private=bool(secrets_in(values)))
