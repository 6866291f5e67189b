"""The logs that training appends to, and what a resumed run removes from them."""

import collections
import math
from pathlib import Path
from typing import Any

from tfrl.runs.disk import with_disk_space
from tfrl.runs.layout import METRICS_FILE, PERFORMANCE_LOGS, VALIDATIONS_FILE, VALUE_MAPS_FILE
from tfrl.system.files import append_bytes, drop_last_rows, json_line
from tfrl.system.masking import masked


def append_to_log(folder: Path, path: Path, data: bytes) -> None:
    """Appends to a log of the run in `folder`, deleting episode pictures if the disk is full."""
    with_disk_space(folder, lambda: append_bytes(path, data))


def log_validation(
    folder: Path, global_step: int, settings: dict[str, Any], rows: list[dict[str, Any]]
) -> None:
    """Appends the return and the seed of each of a validation's episodes."""
    line = {"global_step": global_step, "settings": masked(settings)}
    line |= {"returns": [r["extrinsic_reward"] for r in rows], "seeds": [r["seed"] for r in rows]}
    _drop_rows_after(folder / VALIDATIONS_FILE, global_step - 1)  # A step may be validated twice.
    append_to_log(folder, folder / VALIDATIONS_FILE, json_line(line).encode())


def drop_lost_rows(folder: Path, global_step: int, collected_step: int) -> None:
    """Removes the rows that an interrupted run logged after its last checkpoint.

    collected_step: the global step, plus the steps collected but not yet learned from.
    """
    for name in (METRICS_FILE, VALIDATIONS_FILE, VALUE_MAPS_FILE):
        _drop_rows_after(folder / name, global_step)
    for path in folder.glob(PERFORMANCE_LOGS):
        _drop_rows_after(path, collected_step)


def _drop_rows_after(path: Path, global_step: int) -> None:
    drop_last_rows(path, lambda row: row.get("global_step", math.inf) <= global_step)


class EpisodeRows:
    """Buffers a row for each training episode, and writes one log per environment."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: dict[tuple[int, int], list[str]] = collections.defaultdict(list)
        (folder / "performance").mkdir(exist_ok=True)

    def add(self, worker: int, environment: int, row: dict[str, Any]) -> None:
        self._waiting[worker, environment].append(json_line(row))

    def flush(self) -> None:
        for (worker, environment), lines in list(self._waiting.items()):
            path = self._folder / "performance" / f"reward_{worker}_{environment}.log"
            append_to_log(self._folder, path, "".join(lines).encode())
            del self._waiting[worker, environment]
