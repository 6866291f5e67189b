"""Handles a full disk: episode pictures are skipped or deleted so that checkpoints and logs fit."""

import contextlib
import errno
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tfrl.runs.episode_folders import EpisodeFolders
from tfrl.system.messages import log

_SPARE_BYTES = 10 << 20
_FULL = (errno.ENOSPC, errno.EDQUOT)

Result = TypeVar("Result")


def has_room_for_pictures(run_folder: Path) -> bool:
    """Whether the disk has room to spare after the next checkpoints, even if they doubled."""
    needed = _SPARE_BYTES
    for kind in ("step", "best", "replay"):
        with contextlib.suppress(OSError):  # A trainer may be removing one.
            sizes = (path.stat().st_size for path in run_folder.glob(f"checkpoints/{kind}*.npz"))
            needed += 2 * max(sizes, default=0)
    return shutil.disk_usage(run_folder).free > needed


def with_disk_space(run_folder: Path, write: Callable[[], Result]) -> Result:
    """Calls `write`. While the disk is full, deletes the worse half of the episodes and retries.

    So `write` must be safe to repeat.
    """
    while True:
        try:
            return write()
        except OSError as error:
            if error.errno not in _FULL or not (count := EpisodeFolders(run_folder, 0).halve()):
                raise
            log.warning(f"The disk is full, so the {count} worst episodes/ folders were removed.")
