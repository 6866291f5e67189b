"""Caches XLA's compiled programs between runs. `TFRL_CACHE_DIR` sets the folder, or is `off`."""

import contextlib
import contextvars
import functools
import hashlib
import importlib.metadata
import itertools
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from tfrl.system.machine import processor_features

_MAX_CACHED_PROGRAMS = 300
_ENTRIES = "xla_compile_cache_*.pb"
_FIRST_OWN_NUMBER = 10**15
"""Beyond any of TensorFlow's, since names must stay unique."""

_is_tracing = contextvars.ContextVar("is_tracing", default=False)


def enable() -> None:
    """Turns the cache on, and drops its oldest entries. Call it before importing TensorFlow."""
    chosen = os.environ.get("TFRL_CACHE_DIR")
    if chosen == "off" or "persistent_cache" in os.environ.get("TF_XLA_FLAGS", ""):
        return
    with contextlib.suppress(OSError, RuntimeError):  # Without a cache, runs only start slower.
        root = chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfrl")
        folder = Path(root, f"xla-{_machine_key()}").absolute()
        folder.mkdir(parents=True, exist_ok=True)
        by_age = sorted(folder.glob(_ENTRIES), key=lambda path: path.stat().st_mtime)
        for path in by_age[:-_MAX_CACHED_PROGRAMS]:
            path.unlink()
        if os.access(folder, os.W_OK):
            escaped = re.sub(r'(["\\])', r"\\\1", str(folder))  # As XLA reads double quotes.
            flag = f'--tf_xla_persistent_cache_directory="{escaped}"'
            os.environ["TF_XLA_FLAGS"] = f"{os.environ.get('TF_XLA_FLAGS', '')} {flag}".strip()


@contextlib.contextmanager
def repeatable_names() -> Iterator[None]:
    """For tracing. A program's key includes its functions' names, which end in a number.

    TensorFlow's own number counts every tensor so far, on any thread, so runs would seldom agree.
    """
    _replace_numbering()
    token = _is_tracing.set(True)
    try:
        yield
    finally:
        _is_tracing.reset(token)


@functools.cache
def _replace_numbering() -> None:
    from tensorflow.python.framework import ops

    usual, own = ops.uid, itertools.count(_FIRST_OWN_NUMBER)
    ops.uid = lambda: next(own) if _is_tracing.get() else usual()


def clear() -> bool:
    """Empties the cache that `enable` chose. False if there was nothing in it."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    chosen = re.search(r'cache_directory="(.*xla-\w+)"', flags, re.DOTALL)
    entries = list(Path(re.sub(r"\\(.)", r"\1", chosen[1])).glob(_ENTRIES)) if chosen else []
    for path in entries:
        path.unlink(missing_ok=True)
    return bool(entries)


def _machine_key() -> str:
    """A hash of TensorFlow's version and the processor type, since machines may share a home."""
    version = importlib.metadata.version("tensorflow")
    parts = [version, os.environ.get("XLA_FLAGS", ""), processor_features() or platform.node()]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:12]
