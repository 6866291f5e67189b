"""Checkpoints: one .npz of named arrays and a JSON header. The zip format checksums each array."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.stored import FORMAT_VERSION, check_format
from tfrl.errors import UserError
from tfrl.experience.replay_store import ReplayStore
from tfrl.experience.store_file import read_store, write_store
from tfrl.files import atomic_file
from tfrl.notices import log

_HEADER = "header"
_UNREADABLE = (OSError, ValueError, EOFError, LookupError, zipfile.BadZipFile)


class DamagedCheckpoint(UserError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    global_step: int
    update_count: int
    weights: dict[str, np.ndarray]
    progress: dict[str, Any]
    """wall_time and episode_count; at the end is_finished; for the best, its metric and score."""


def describe_choice(choice: str, folder: Path, global_step: int) -> str:
    which = "" if choice.isdecimal() else f"{choice.lower()} "
    return f"the {which}checkpoint of {folder}, from step {global_step:,}"


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "checkpoints"
        self._best = self._folder / "best.npz"

    def steps(self) -> list[int]:
        names = (path.stem.removeprefix("step_") for path in self._folder.glob("step_*.npz"))
        return sorted(int(name) for name in names if name.isdecimal())

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        self._write(self._path(checkpoint.global_step), checkpoint)
        earlier = [step for step in self.steps() if step <= checkpoint.global_step]
        for step in earlier[:-keep]:
            self._path(step).unlink()
        kept = {self._replay_path(step) for step in self.steps()}
        for path in set(self._folder.glob("replay_*.npz")) - kept:
            path.unlink()

    def save_replay(self, global_step: int, store: ReplayStore) -> None:
        """Ahead of its checkpoint, so that none lacks it."""
        self._folder.mkdir(exist_ok=True)
        with atomic_file(self._replay_path(global_step)) as file:
            write_store(store, file)

    def load_replay(self, global_step: int, store: ReplayStore) -> None:
        """A checkpoint from before replay was switched on has none."""
        path = self._replay_path(global_step)
        try:
            if path.exists():
                read_store(store, path)
        except _UNREADABLE:
            raise DamagedCheckpoint(
                f"{path} is damaged. Restore it, or delete it to go on with an empty store."
            ) from None

    def save_best(self, checkpoint: Checkpoint) -> None:
        self._write(self._best, checkpoint)

    def best(self) -> Checkpoint | None:
        return _read(self._best) if self._best.exists() else None

    def latest(self) -> Checkpoint | None:
        steps = self.steps()
        for step in reversed(steps):
            try:
                return _read(self._path(step))
            except DamagedCheckpoint:
                if step == steps[0]:
                    raise
                log.warning(f"{self._path(step)} is damaged. Using the checkpoint before it.")
        return None

    def choose(self, choice: str) -> Checkpoint:
        """choice: latest, best or a step."""
        choice, steps = choice.lower(), self.steps()
        if choice not in ("latest", "best") and not choice.isdecimal():
            raise UserError(f"--checkpoint={choice}: give latest, best or a step.")
        if choice == "latest":
            found = self.latest()
        elif choice != "best" and int(choice) in steps:
            found = _read(self._path(int(choice)))
        else:
            found = self.best()
        if found and choice in ("latest", "best", str(found.global_step)):
            return found
        if not steps:
            raise UserError(
                f"{self._folder.parent} has no checkpoint yet. Train until one is saved."
            )
        known = ["latest", *(["best"] if found else []), *map(str, steps)]
        raise UserError(
            f"There is no checkpoint '{choice}'. --checkpoint can be {', '.join(known)}."
        )

    def _path(self, step: int) -> Path:
        return self._folder / f"step_{step:09d}.npz"

    def _replay_path(self, step: int) -> Path:
        return self._folder / f"replay_{step:09d}.npz"

    def _write(self, path: Path, checkpoint: Checkpoint) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "global_step": checkpoint.global_step,
            "update_count": checkpoint.update_count,
            "progress": checkpoint.progress,
        }
        arrays: dict[str, Any] = checkpoint.weights | {_HEADER: np.array(json.dumps(header))}
        self._folder.mkdir(exist_ok=True)
        with atomic_file(path) as file:
            np.savez(file, **arrays)


def _read(path: Path) -> Checkpoint:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            header = json.loads(str(stored[_HEADER]))
            check_format(header["format_version"], path)
            weights = {name: stored[name] for name in stored.files if name != _HEADER}
        return Checkpoint(
            header["global_step"], header["update_count"], weights, header["progress"]
        )
    except _UNREADABLE:
        raise DamagedCheckpoint(
            f"{path} is damaged. Restore it, or use another checkpoint."
        ) from None
