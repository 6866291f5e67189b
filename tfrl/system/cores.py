"""Counts the cores that this process may use."""

import os


def core_count() -> int:
    """Those that `taskset`, a container or a cluster's scheduler has left it, where known."""
    is_known = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if is_known else os.cpu_count() or 1
