"""A run's folder: finding it, claiming it, and its config.json."""

import contextlib
import datetime
import importlib.metadata
import json
import os
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

import tfrl
from tfrl.config.fields import build_config, flatten_config, format_value, parse_values
from tfrl.config.resolve import Resolved, resolve
from tfrl.config.schema import TrainConfig
from tfrl.config.validation import validate
from tfrl.errors import UserError
from tfrl.files import write_text
from tfrl.runtime.checkpoints import FORMAT_VERSION, Checkpoints, check_format
from tfrl.runtime.test_log import STATISTICS_FILE

LOGS = Path("logs")
_CONFIG = "config.json"
_NOT_STORED = ("log_dir", "resume")
_PACKAGES = ("tensorflow", "tensorflow-probability", "keras", "gymnasium", "numpy")
_OUR_NAMES = ("metrics.jsonl", "checkpoints", "episodes", "performance", "events")
_FIXED_SETTINGS = (
    *("env_type", "env_kwargs", "env_wrappers", "observation_keys", "image_layout", "frame_stack"),
    *(
        "optimizer",
        "optimizer_kwargs",
        "normalize_observations",
        "normalize_rewards",
        "preset",
        "algorithm",
    ),
)


def read_config(folder: Path) -> TrainConfig:
    return build_config(TrainConfig, _read(folder)["config"])


def find_run(log_dir: str | None) -> Path:
    if log_dir is None:
        runs = [path.parent for path in LOGS.glob(f"*/{_CONFIG}")]
        if not runs:
            raise UserError(f"There is no run under {LOGS}/. Train one first, or give --log_dir.")
        return max(runs, key=lambda run: (run / _CONFIG).stat().st_mtime)
    folder = Path(log_dir).expanduser()
    if not (folder / _CONFIG).is_file():
        inner = sorted(path.parent for path in folder.glob(f"*/{_CONFIG}"))
        fix = f"Did you mean {inner[-1]}?" if inner else "Give the folder that training printed."
        raise UserError(f"--log_dir={log_dir} holds no run, so no checkpoint. {fix}")
    return folder


def plan_run(given: Mapping[str, Any]) -> tuple[Path, Resolved]:
    """The folder and the settings for these flags. Nothing is written."""
    flags = parse_values(TrainConfig, given)
    if flags.get("log_dir") is None:
        if flags.get("resume"):
            raise UserError("--resume needs the run's folder. Add --log_dir.")
        resolved = resolve(flags)
        folder = _new_folder(resolved.config)
    else:
        folder = Path(flags["log_dir"]).expanduser()
        _check_writable(folder)
        _check_is_ours(folder)
        # A run that never reached a checkpoint has nothing to resume, and starts again.
        has_begun = bool(Checkpoints(folder).steps())
        resolved = _resumed(folder, flags) if has_begun else resolve(flags)
    _check_writable(folder)
    return folder, resolved


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other trainers out of it."""
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {folder}. Choose another --log_dir."
        ) from None
    except OSError as error:
        raise _unwritable(folder, error.strerror) from None
    try:
        for leftover in folder.glob("checkpoints/.*.partial"):  # From a kill during a save.
            leftover.unlink()
        yield
    finally:
        lock.release()


def write_config(folder: Path, config: TrainConfig, global_step: int) -> None:
    """On resuming, what has changed joins the stored list of changes."""
    values = {k: v for k, v in flatten_config(config).items() if k not in _NOT_STORED}
    changes = []
    if global_step:
        old = flatten_config(read_config(folder))
        changed = {k: {"from": old[k], "to": v} for k, v in values.items() if old[k] != v}
        changes = _read(folder)["changes"]
        changes += [{"global_step": global_step, "settings": changed}] if changed else []
    versions = {"tfrl": tfrl.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    stored = {
        "format_version": FORMAT_VERSION,
        "config": values,
        "versions": versions,
        "changes": changes,
    }
    write_text(folder / _CONFIG, json.dumps(stored, indent=2) + "\n")


def _read(folder: Path) -> dict[str, Any]:
    path = folder / _CONFIG
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format_version"], path)
        return {"config": dict(stored["config"]), "changes": list(stored.get("changes", []))}
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(
            f"{path} is damaged or is not tfrl's. Restore it, or choose another --log_dir."
        ) from None


def _resumed(folder: Path, flags: dict[str, Any]) -> Resolved:
    """Flags that are left out keep their stored values."""
    config = read_config(folder)
    stored = flatten_config(config)
    changed = [k for k, v in flags.items() if k not in _NOT_STORED and v != stored[k]]

    def differences(names: list[str]) -> str:
        return ", ".join(
            f"--{name}={format_value(flags[name])} (was {format_value(stored[name])})"
            for name in names
        )

    if fixed := [k for k in changed if k in _FIXED_SETTINGS or hasattr(config.network, k)]:
        raise UserError(
            f"The run in {folder} cannot go on with {differences(fixed)}. "
            "Choose another --log_dir for a new run."
        )
    if changed and not flags.get("resume"):
        raise UserError(
            f"The run in {folder} has other settings: {differences(changed)}. "
            "Add --resume to go on with the new ones, or choose another --log_dir."
        )
    config = build_config(TrainConfig, stored | flags)
    validate(config)
    defaults = flatten_config(build_config(TrainConfig, {}))
    origins = {k: "the run" for k, v in stored.items() if v != defaults[k]}
    return Resolved(config, origins | dict.fromkeys(changed, "flags"))


def _new_folder(config: TrainConfig) -> Path:
    name = re.sub(r"[^\w.-]+", "_", config.environment.env_type.rpartition(":")[2])
    stem = f"{name}_{config.run.algorithm}_{datetime.datetime.now():%Y%m%d-%H%M%S}"
    # The process id keeps apart runs that start in the same second.
    return LOGS / f"{stem}_{os.getpid() % 10_000:04d}"


def _check_is_ours(folder: Path) -> None:
    if (folder / _CONFIG).exists():
        _read(folder)
        if (folder / STATISTICS_FILE).exists() and not Checkpoints(folder).steps():
            raise UserError(
                f"The run in {folder} has lost its checkpoints. Choose another --log_dir."
            )
    elif taken := [name for name in _OUR_NAMES if (folder / name).exists()]:
        raise UserError(
            f"{folder} has no {_CONFIG}, and training would overwrite its {taken[0]}. "
            "Choose another --log_dir."
        )


def _check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not existing.is_dir():
        raise _unwritable(folder, f"{existing} is a file")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise _unwritable(folder, "permission denied")


def _unwritable(folder: Path, cause: str | None) -> UserError:
    return UserError(f"Cannot write to {folder}: {cause}. Choose another --log_dir.")
