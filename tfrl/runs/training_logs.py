"""The logs that training appends to, and what a resumed run removes from them."""

import collections
import contextlib
import math
import re
from pathlib import Path
from typing import Any

from tfrl.runs.folder import RunFolder, undone_path
from tfrl.system.files import drop_last_rows, json_line
from tfrl.system.masking import masked


def log_validation(
    folder: RunFolder, global_step: int, settings: dict[str, Any], rows: list[dict[str, Any]]
) -> None:
    """Appends the return and the seed of each of a validation's episodes."""
    line = {"global_step": global_step, "settings": masked(settings)}
    line |= {"returns": [r["extrinsic_reward"] for r in rows], "seeds": [r["seed"] for r in rows]}
    _drop_rows_after(folder.validations, global_step - 1)  # A step may be validated twice.
    folder.append(folder.validations, json_line(line).encode())


def drop_lost_rows(folder: RunFolder, global_step: int, collected_step: int) -> None:
    """Removes the rows that an interrupted run logged after its last checkpoint.

    collected_step: the global step, plus the steps collected but not yet learned from.
    """
    for path in (folder.metrics, folder.validations, folder.value_maps):
        _drop_rows_after(path, global_step)
    for path in folder.episode_logs():
        _drop_rows_after(path, collected_step)


def mark_undone(folder: RunFolder, global_step: int, collected_step: int) -> None:
    """Marks as undone the episodes recorded after the checkpoint that a run resumes from.

    collected_step: the global step, plus the steps collected but not yet learned from.
    """
    for episode in folder.episodes.glob("*"):
        named = re.match(r"(train|validation|test|baseline|replay)_step(\d+)_reward", episode.name)
        if named and int(named[2]) > (collected_step if named[1] == "train" else global_step):
            with contextlib.suppress(OSError):
                episode.rename(undone_path(episode))


def _drop_rows_after(path: Path, global_step: int) -> None:
    drop_last_rows(path, lambda row: row.get("global_step", math.inf) <= global_step)


class EpisodeRows:
    """Buffers a row for each training episode, and writes one log per environment."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._waiting: dict[tuple[int, int], list[str]] = collections.defaultdict(list)
        folder.performance.mkdir(exist_ok=True)

    def add(self, worker: int, environment: int, row: dict[str, Any]) -> None:
        self._waiting[worker, environment].append(json_line(row))

    def flush(self) -> None:
        for (worker, environment), lines in list(self._waiting.items()):
            path = self._folder.episode_log(worker, environment)
            self._folder.append(path, "".join(lines).encode())
            del self._waiting[worker, environment]
