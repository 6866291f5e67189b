"""Watches the steps of a long load: reports how far it is, and stops before memory runs out."""

import mmap
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import psutil

from tfrl.system.memory import machine_memory
from tfrl.system.messages import log

_SECONDS_BETWEEN_REPORTS = 3.0
_SPARE_BYTES = 32 << 20

Step = TypeVar("Step")


def with_progress(steps: Iterable[Step], count: int, task: str) -> Iterator[Step]:
    """Yields about `count` steps. Raises MemoryError while there is still room to handle it, since
    Python can loop for ever if even small objects cannot be made.
    """
    reported, most, process = time.monotonic(), machine_memory(), psutil.Process()
    for done, step in enumerate(steps):
        try:
            mmap.mmap(-1, _SPARE_BYTES).close()
        except OSError:
            raise MemoryError from None
        if process.memory_info().rss + _SPARE_BYTES > most:
            raise MemoryError
        if time.monotonic() >= reported + _SECONDS_BETWEEN_REPORTS:
            log.info(f"{task}: {done / count:.0%}")
            reported = time.monotonic()
        yield step
