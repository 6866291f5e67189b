"""A run's folder: what its files are called, its lock, and writing to it when the disk is full.

Each format has a module of its own, which takes the folder: `read_stored(folder)` gives the
settings, `read_spaces(folder)` the spaces, and `Checkpoints(folder)` the weights.
"""

import contextlib
import errno
import itertools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import filelock

from tfrl.environment.table_layout import LAYOUT_FILE
from tfrl.runs.episode_folders import EpisodeFolders
from tfrl.system.errors import UserError
from tfrl.system.files import append_bytes
from tfrl.system.messages import log

CONFIG_FILE = "config.json"
INDEX = "index.html"
"""The page of a run, of several seeds or of a search."""
SIGNATURE_FILE = "signature.json"
"""In the folder of each export."""
TEST_RESULTS = "test_results_"
UNDONE = "undone"

_VARYING_NAMES = re.compile(
    rf"{TEST_RESULTS}.*\.log|{UNDONE}_\d+_.*|\.digest_.*|(mlflow|wandb)_run\.json"
)
_LONGEST_WRITE_SECONDS = 600
_SPARE_BYTES = 10 << 20
_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)
_MAX_SEARCH_DEPTH = 5

Result = TypeVar("Result")


@dataclass(unsafe_hash=True)
class RunFolder:
    """The place of a run, which need not exist yet. docs/run_folder.md describes its files."""

    path: Path

    def __post_init__(self) -> None:
        """Each of these is tfrl's own, and moves aside with the run under --start_over."""
        self.config = self.path / CONFIG_FILE
        self.spaces = self.path / "spaces.json"
        self.table = self.path / LAYOUT_FILE
        self.checkpoints = self.path / "checkpoints"
        self.demonstrations = self.path / "demonstrations.npz"
        self.log = self.path / "log_rows.npz"
        self.columns = self.path / "log_columns.json"
        self.proposals = self.path / "log_proposals.json"
        self.metrics = self.path / "metrics.jsonl"
        self.performance = self.path / "performance"
        self.events = self.path / "events"
        self.validations = self.path / "validations.jsonl"
        self.baselines = self.path / "baselines.json"
        self.test_statistics = self.path / "test_statistics.log"
        self.test_salt = self.path / ".test.salt"
        self.episodes = self.path / "episodes"
        self.input_ranges = self.path / "input_ranges.npz"
        self.value_maps = self.path / "value_maps.jsonl"
        self.curve = self.path / "learning_curve.png"
        self.report = self.path / INDEX

    def __str__(self) -> str:
        return str(self.path)

    @property
    def title(self) -> str:
        """The folder's name. That of a seed includes its parent's."""
        place = self.path.resolve()
        return "/".join(place.parts[-2:]) if place.name.startswith("seed_") else place.name

    def episode_log(self, worker: int, environment: int) -> Path:
        return self.performance / f"reward_{worker}_{environment}.log"

    def episode_logs(self) -> list[Path]:
        return sorted(self.performance.glob("reward_*.log"))

    def results_of(self, test: Mapping[str, Any]) -> Path:
        """The file that a line of test statistics names. It cannot lie outside the folder."""
        return self.path / Path(str(test.get("file"))).name

    def digest(self, name: str) -> Path:
        return self.path / f".digest_{name}.npz"

    def tracker_ids(self, tracker: str) -> Path:
        return self.path / f"{tracker}_run.json"

    def export(self, *qualifiers: str) -> Path:
        return self.path / "_".join(filter(None, ["export", *qualifiers]))

    def seed(self, seed: int) -> "RunFolder":
        return RunFolder(self.path / f"seed_{seed}")

    def seeds(self) -> list["RunFolder"]:
        """The runs that `--seeds` has made in this folder, ordered by seed."""
        names = (re.fullmatch(r"seed_(0|[1-9][0-9]*)", p.name) for p in self.path.glob("seed_*"))
        folders = map(self.seed, sorted(int(each[1]) for each in names if each))
        return [each for each in folders if each.is_run()]

    def is_run(self) -> bool:
        """Whether it holds a run, even one with a damaged config.json, which its logs show.

        The file's presence is not enough, since other programs have a config.json too.
        """
        try:
            with self.config.open("rb") as file:
                start = file.read(1 << 16).replace(b"\0", b"")  # An editor may have saved UTF-16.
                return b'"format_version"' in start or self.performance.is_dir()
        except PermissionError:  # It may be another user's, and hold a secret.
            return os.path.isdir(self.performance)
        except OSError:
            return False

    def own_entries(self) -> list[Path]:
        """The files and folders that tfrl has written for this run, without its locks."""
        return [
            path
            for path in self.path.iterdir()
            if path in vars(self).values()
            or _VARYING_NAMES.fullmatch(path.name)
            or (path.name.startswith("export") and (path / SIGNATURE_FILE).exists())
        ]

    def in_the_way(self) -> list[Path]:
        """The entries that a new run would overwrite."""
        logs = self.metrics, self.checkpoints, self.episodes, self.performance, self.events
        others = self.spaces, self.table, self.value_maps, self.log, self.columns, self.proposals
        return [path for path in (*logs, *others) if path.exists()]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder, and locks it against other trainers."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self}. Choose another --log_dir."
            ) from None
        except OSError as error:
            raise _unwritable(self.path, error.strerror) from None
        try:
            self._remove_leftovers()
            yield
        finally:
            lock.release()

    def check_is_free(self) -> None:
        """Raises if another trainer holds the lock, before anything slow is loaded."""
        if (self.path / ".lock").exists():
            with self.locked():
                pass

    def tests_lock(self) -> filelock.BaseFileLock:
        """Guards the tests' files, which testers write beside a trainer and beside each other."""
        return filelock.FileLock(self.path / ".test.lock")

    def with_disk_space(self, write: Callable[[], Result]) -> Result:
        """Calls `write`. While the disk is full, deletes the worse half of the episodes and
        retries. So `write` must be safe to repeat.
        """
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in _DISK_IS_FULL:
                    raise
                if not (count := EpisodeFolders(self.episodes, 0).halve()):
                    raise
            log.warning(f"The disk is full, so the {count} worst episodes/ folders were removed.")

    def append(self, log_file: Path, data: bytes) -> None:
        self.with_disk_space(lambda: append_bytes(log_file, data))

    def has_room_for_pictures(self) -> bool:
        """Whether the disk has room to spare after the next checkpoints, even if they doubled."""
        needed = _SPARE_BYTES
        for kind in ("step", "best", "replay"):
            with contextlib.suppress(OSError):  # A trainer may be removing one.
                sizes = (path.stat().st_size for path in self.checkpoints.glob(f"{kind}*.npz"))
                needed += 2 * max(sizes, default=0)
        return shutil.disk_usage(self.path).free > needed

    def _remove_leftovers(self) -> None:
        """Deletes partial files left by a kill, except recent ones that a tester may be writing."""
        for path in self.checkpoints.glob(".*.partial"):
            path.unlink()
        for path in self.path.glob(".*.partial"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _LONGEST_WRITE_SECONDS:
                    remove = shutil.rmtree if path.is_dir() else os.unlink
                    remove(path)


def find_runs(
    path: Path, is_whole: Callable[[Path], bool] = lambda _: False, depth: int = _MAX_SEARCH_DEPTH
) -> Iterator[Path]:
    """Yields the folder if it is a run, or else the runs beneath it that are not hidden.

    is_whole: picks further folders that are yielded in place of the runs within them.
    """
    if RunFolder(path).is_run() or is_whole(path):
        yield path
    elif depth:
        with contextlib.suppress(OSError):
            for inner in sorted(path.iterdir()):
                if not inner.name.startswith(".") and os.path.isdir(inner):
                    # A link may be a run, but is not searched: it could lead anywhere.
                    yield from find_runs(inner, is_whole, 0 if inner.is_symlink() else depth - 1)


def undone_path(path: Path) -> Path:
    """A free name for a file or folder from training that a resume has undone."""
    times = itertools.count(int(time.time()))
    paths = (path.with_name(f"{UNDONE}_{each}_{path.name}") for each in times)
    return next(each for each in paths if not each.exists())


def check_writable(path: Path, flag: str = "--log_dir") -> None:
    existing = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))
    if not existing.is_dir():
        raise _unwritable(path, f"{existing} is a file", flag)
    if not os.access(existing, os.W_OK | os.X_OK):
        raise _unwritable(path, "permission denied", flag)


def _unwritable(path: Path, cause: str | None, flag: str = "--log_dir") -> UserError:
    return UserError(f"Cannot write to {path}: {cause}. Choose another {flag}.")
