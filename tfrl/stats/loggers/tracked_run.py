"""A run at an experiment tracker. It lives in the client's process, where calls may be slow."""

import abc
import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tfrl.runs.episode_folders import read_summary
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError
from tfrl.system.files import read_json_lines, write_text

_LONGEST_NAME = 250
"""MLflow's limit."""


class Row(NamedTuple):
    global_step: int
    metrics: dict[str, float]
    time: float


def distinct_name(name: str, allowed: str) -> str:
    """allowed: a metric's name as a tracker takes it. If that differs, two names might share it, so
    a hash of the real name follows.
    """
    if allowed == name and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:6]
    return f"{allowed[: _LONGEST_NAME - len(digest) - 1]}_{digest}"


class TrackedRun(abc.ABC):
    """The folder keeps the run's ids, by which a resume or a test finds it again."""

    name: ClassVar[str]
    """Of its module, its extra, and its value of --loggers."""

    def __init__(
        self, config: dict[str, Any], folder: RunFolder, mapped_step: int, is_training: bool
    ) -> None:
        """mapped_step: checkpoints' heatmaps up to this step have been sent before."""
        os.nice(10)
        self.config, self.folder = config, folder
        self.title = folder.title
        self._ids_file, self.is_training = folder.tracker_ids(self.name), is_training
        self._is_connected = False
        self._mapped_step = mapped_step
        self._maps_size = self._step = 0
        self.notes: dict[str, Any] = {}
        """What the file of ids holds."""
        self._scratch = tempfile.TemporaryDirectory()

    def connect(self) -> None:
        if self._is_connected:
            return
        known: list[str] = []
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self._ids_file.read_bytes())
            known, self.notes = list(map(str, stored["ids"])), stored
        if not self.reopen(known):
            if not self.is_training:
                raise UserError(
                    "It does not have this run. Set its variables as they were in training."
                )
            # Earlier ids stay, since their server may only be out of sight for now.
            self.note(ids=[self.create(), *known])
        self.put_config()
        self._is_connected = True

    def note(self, **notes: Any) -> None:
        self.notes |= notes
        write_text(self._ids_file, json.dumps(self.notes) + "\n")

    def add_rows(self, rows: list[Row]) -> None:
        self.put_rows(rows)
        self._step = rows[-1].global_step

    def add_file(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):  # The disk budget may have taken it.
            if path.suffix != ".gif":
                self.put_file(path, "tests" if path.suffix == ".log" else "curve", self._step)
                return
            summary = read_summary(path.parent)
            named = Path(self._scratch.name, f"{path.parent.name}.gif")
            named.write_bytes(path.read_bytes())
            kind = "_".join([summary["source"], *summary.get("kept_as", ())[-1:], "episodes"])
            self.put_file(named, kind, summary["global_step"])
            named.unlink()

    def add_value_maps(self) -> None:
        """Draws and sends the checkpoints' heatmaps that are new."""
        from tfrl.stats.pictures.figures import draw_value_map

        path = self.folder.value_maps
        if not path.exists() or (size := path.stat().st_size) == self._maps_size:
            return
        for row in list(read_json_lines(path)):
            if (step := row["global_step"]) > self._mapped_step:
                draw_value_map(picture := Path(self._scratch.name, f"step{step:09d}.png"), row)
                self.put_file(picture, "heatmaps", step)
                picture.unlink()
                self._mapped_step = step
        self._maps_size = size

    def close(self) -> None:
        self._scratch.cleanup()

    @abc.abstractmethod
    def reopen(self, ids: list[str]) -> bool:
        """Continues the first of these runs that the tracker has. Returns whether it has one."""

    @abc.abstractmethod
    def create(self) -> str:
        """Begins a new run, and returns its id."""

    @abc.abstractmethod
    def put_config(self) -> None: ...

    @abc.abstractmethod
    def put_rows(self, rows: list[Row]) -> None: ...

    @abc.abstractmethod
    def put_file(self, path: Path, kind: str, global_step: int) -> None: ...

    @abc.abstractmethod
    def finish(self, was_interrupted: bool) -> None: ...
