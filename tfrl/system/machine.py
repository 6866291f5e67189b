"""The processor, and the cores and the memory that this process may use."""

import contextlib
import functools
import os
import re
import sys
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def core_count() -> int:
    """Those that `taskset`, a container or a cluster's scheduler has left it."""
    if sys.platform == "darwin":
        return os.cpu_count() or 1
    return len(os.sched_getaffinity(0))


@functools.cache
def processor_features() -> str:
    """Its line in /proc/cpuinfo. Empty on macOS."""
    if sys.platform == "darwin":
        return ""
    found = re.search(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.M)
    return found[0] if found else ""


def has_bfloat16() -> bool:
    return "avx512_bf16" in processor_features().split()


def machine_memory() -> float:
    """The machine's memory in bytes, or its container's limit if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)
