"""Checkpoints: one .npz of named arrays and a JSON header. The zip format checksums each array."""

import contextlib
import hashlib
import json
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.fields import whole_number
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.folder import RunFolder, undone_path
from tfrl.runs.loop_state import State, pack, unpack
from tfrl.runs.migrations import FORMAT_VERSION, check_format, migrate_checkpoint
from tfrl.runs.replay_file import read_store, write_store
from tfrl.system.errors import UserError
from tfrl.system.files import atomic_file
from tfrl.system.messages import log

_HEADER = "header"
_REMEDY_FOR_REPLAY = "Restore it, or delete it to go on with an empty store."


class DamagedCheckpoint(UserError):
    """One of a run's archives is corrupt, or does not fit the run."""


@dataclass(frozen=True)
class Checkpoint:
    """A run's weights, counters and loop state at one global step."""

    global_step: int
    update_count: int
    weights: dict[str, np.ndarray]
    progress: dict[str, Any]
    """wall_time and counters. The last adds is_finished, and the best its validation."""
    state: State = field(default_factory=dict)
    """The training loop's state, which an exact resume needs."""
    replay_file: str | None = None

    @property
    def collected_step(self) -> int:
        """The global step, plus the steps that were collected but not yet learned from."""
        return self.progress["collected_step"]

    def as_best(self, metric: str, score: float, returns: list[float]) -> "Checkpoint":
        progress = self.progress | {
            "best_metric": metric,
            "best_score": score,
            "best_returns": returns,
        }
        return replace(self, progress=progress, state={}, replay_file=None)


def weights_digest(weights: dict[str, np.ndarray]) -> str:
    """A hash that tells apart checkpoints, since a retrained run repeats its steps."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode() + weights[name].tobytes())
    return digest.hexdigest()


def describe_choice(choice: str, folder: RunFolder, global_step: int) -> str:
    which = f"{choice.lower()} " if whole_number(choice) is None else ""
    return f"the {which}checkpoint of {folder}, from step {global_step:,}"


class Checkpoints:
    """Reads and writes a run's checkpoints/ folder: step, best and replay files."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder.checkpoints
        self._best = self._folder / "best.npz"
        self._warned: set[int] = set()
        self._intact_replays: set[Path] = set()

    def steps(self) -> list[int]:
        names = (path.stem.removeprefix("step_") for path in self._folder.glob("step_*.npz"))
        return sorted(int(name) for name in names if name.isdecimal())

    def kept_steps(self) -> list[int]:
        """`steps`, with that of the best checkpoint. It reads no weights."""
        steps = set(self.steps())
        problems = OSError, ValueError, LookupError, EOFError, zipfile.BadZipFile
        with contextlib.suppress(*problems), np.load(self._best) as stored:
            steps.add(json.loads(str(stored[_HEADER]))["global_step"])
        return sorted(steps)

    def save(self, checkpoint: Checkpoint, keep: int) -> Path:
        """Writes a checkpoint and, only once it is on disk, deletes all but the newest `keep`."""
        newest = checkpoint.global_step
        self._write(self._path(newest), checkpoint)
        for step in [step for step in self.steps() if step <= newest][:-keep]:
            self._path(step).unlink()
        older = {f"{step:09d}" for step in self.steps() if step != newest}
        for path in self._folder.glob("replay_*.npz"):
            if path.name != checkpoint.replay_file and path.stem.split("_")[1] not in older:
                path.unlink()
        return self._path(newest)

    def save_replay(self, store: ReplayStore, global_step: int, interim_update: int = 0) -> str:
        """Writes the replay store and returns its file name. Call it before saving the checkpoint.

        A step saved between its replay updates is saved again after them. Each save has its own
        file, so a kill in between cannot pair one's weights with the other's store.
        """
        suffix = f"_{interim_update}" if interim_update else ""
        name = f"replay_{global_step:09d}{suffix}.npz"
        self._folder.mkdir(exist_ok=True)
        with atomic_file(self._folder / name) as file:
            write_store(store, file)
        return name

    def load_replay(self, checkpoint: Checkpoint, store: ReplayStore) -> None:
        """Fills the store from the checkpoint's replay file. One saved without replay has none."""
        if not (path := self._replay_path(checkpoint)):
            if checkpoint.replay_file:
                log.warning(f"{checkpoint.replay_file} is missing. The replay store starts empty.")
            return
        try:
            read_store(store, path)
        except (ValueError, LookupError):
            raise DamagedCheckpoint(
                f"{path} does not fit this run. Delete it to go on with an empty store."
            ) from None

    def save_best(self, checkpoint: Checkpoint) -> Path:
        self._write(self._best, checkpoint)
        return self._best

    def replace_best(self, checkpoint: Checkpoint) -> Path:
        """Saves the best of a new kind of validation. Returns the copy of the former best."""
        former = self.best()
        assert former is not None
        kept = self._former_best(former.global_step)
        with self._best.open("rb") as old, atomic_file(kept) as file:
            shutil.copyfileobj(old, file)
        self.save_best(checkpoint)
        return kept

    def set_replay_aside(self) -> None:
        for path in list(self._folder.glob("replay_*.npz")):
            path.replace(undone_path(path))

    def best(self) -> Checkpoint | None:
        return read_checkpoint(self._best) if self._best.exists() else None

    def best_if_intact(self) -> Checkpoint | None:
        """The best checkpoint, or None. A damaged one is renamed, so it is not overwritten."""
        try:
            return self.best()
        except DamagedCheckpoint:
            log.warning(f"{self._best} is damaged. The next checkpoint will count as the best.")
            self._best.replace(self._best.with_suffix(".damaged"))
            return None

    def latest(self, with_replay: bool = False) -> Checkpoint | None:
        """The newest intact checkpoint. With `with_replay`, its replay file must be intact too."""
        steps = self.steps()
        for step in reversed(steps):
            path = self._path(step)
            try:
                checkpoint = read_checkpoint(path)
                replay = self._replay_path(checkpoint) if with_replay else None
                if replay and replay not in self._intact_replays:
                    path = replay
                    with opened_archive(path, _REMEDY_FOR_REPLAY):
                        self._intact_replays.add(path)
                return checkpoint
            except DamagedCheckpoint:
                if self.steps() != steps:  # A running trainer has replaced it.
                    return self.latest(with_replay)
                if step == steps[0]:
                    raise
                if step not in self._warned:
                    self._warned.add(step)
                    log.warning(f"{path} is damaged. Using the checkpoint before it.")
        return None

    def set_aside_after(self, global_step: int) -> None:
        """Sets aside the checkpoints from after the step that a run resumes from.

        Those of steps were skipped as unreadable. A best one is whole, but its training is undone.
        """
        if (best := self.best_if_intact()) and best.global_step > global_step:
            kept = self._best.replace(undone_path(self._best))
            log.info(f"  The best checkpoint was from a later step. It is now {kept}")
        for path in list(self._folder.glob("former_best_*.npz")):
            if (whole_number(path.stem.rpartition("_")[2]) or 0) > global_step:
                path.replace(undone_path(path))
        for step in (each for each in self.steps() if each > global_step):
            for path in self._folder.glob(f"[rs]*_{step:09d}*.npz"):  # Its replay files too.
                path.replace(path.with_suffix(".damaged"))

    def choose(self, choice: str) -> Checkpoint:
        """Loads the checkpoint that `choice` names: latest, best or a step."""
        choice = choice.lower()
        steps, step = self.steps(), whole_number(choice)
        if choice not in ("latest", "best") and step is None:
            raise UserError(f"--checkpoint={choice}: give latest, best or a step.")
        if choice == "latest":
            found = self.latest()
        elif step is not None and step in steps:
            found = read_checkpoint(self._path(step))
        elif step is not None and self._former_best(step).exists():
            found = read_checkpoint(self._former_best(step))
        else:
            found = self.best()
        if found and step in (None, found.global_step):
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

    def _former_best(self, step: int) -> Path:
        return self._folder / f"former_best_{step:09d}.npz"

    def _replay_path(self, checkpoint: Checkpoint) -> Path | None:
        if not checkpoint.replay_file:
            return None
        path = self._folder / Path(checkpoint.replay_file).name
        return path if path.exists() else None

    def _write(self, path: Path, checkpoint: Checkpoint) -> None:
        state_arrays: dict[str, np.ndarray] = {}
        header = {
            "format_version": FORMAT_VERSION,
            "global_step": checkpoint.global_step,
            "update_count": checkpoint.update_count,
            "progress": checkpoint.progress,
            "state": pack(checkpoint.state, state_arrays),
            "replay_file": checkpoint.replay_file,
            "array_count": len(checkpoint.weights) + len(state_arrays),
        }
        text = np.array(json.dumps(header))
        arrays: dict[str, Any] = {_HEADER: text} | checkpoint.weights | state_arrays
        self._folder.mkdir(exist_ok=True)
        with atomic_file(path) as file:
            np.savez(file, **arrays)


def read_checkpoint(path: Path) -> Checkpoint:
    with opened_archive(path, "Restore it, or use another checkpoint.") as stored:
        header = json.loads(str(stored[_HEADER]))
        check_format(header["format_version"], path)
        arrays = {name: stored[name] for name in stored.files if name != _HEADER}
        migrate_checkpoint(header, arrays, path)
        if len(arrays) != header["array_count"]:
            raise ValueError("An array is missing.")
        return Checkpoint(
            header["global_step"],
            header["update_count"],
            {name: each for name, each in arrays.items() if not name.startswith("state/")},
            header["progress"],
            unpack(header["state"], arrays),
            header["replay_file"],
        )


@contextlib.contextmanager
def opened_archive(path: Path, remedy: str) -> Iterator[Any]:
    """Opens an .npz. If it, or what is read from it, is unsound, it raises `DamagedCheckpoint`."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            if stored.zip.testzip():  # NumPy would miss damage that shrinks a shape.
                raise zipfile.BadZipFile
            yield stored
    except (UserError, PermissionError, MemoryError):
        raise
    except Exception:  # Damage can make the zip reader raise nearly anything.
        raise DamagedCheckpoint(f"{path} is damaged. {remedy}") from None
