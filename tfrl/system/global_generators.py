"""Seeds the generators behind `random` and `numpy.random`, for users' code that draws from them."""

import contextlib
import math
import random
import threading
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from tfrl.system.watchdog import watched

NUMPY, PYTHON = "numpy.random", "random"

_numpy_random: Any = np.random  # Its stubs lack the two functions that swap its generator.

LOCK = threading.RLock()
"""Held while other states stand in for the process's own."""


class GlobalGenerators:
    """Private states of the global generators, which replace the process's inside `with`."""

    def __init__(self, seed: int, kinds: Collection[str] = (NUMPY, PYTHON)) -> None:
        self._swaps_numpy, self._swaps_python = NUMPY in kinds, PYTHON in kinds
        self._numpy: Any = np.random.MT19937(0)
        self._legacy = np.random.RandomState(self._numpy)
        self._python: Any = None
        self.seed(seed)

    def seed(self, seed: int) -> None:
        if self._swaps_numpy:
            self._legacy.seed([seed & 0xFFFFFFFF, seed >> 32])
        if self._swaps_python:
            self._python = random.Random(f"episode {seed}").getstate()

    @watched(math.inf)  # Waiting for another environment is no hang of this one.
    def __enter__(self) -> None:
        LOCK.acquire()
        self.swap()

    def __exit__(self, *_: object) -> None:
        self.swap()
        LOCK.release()

    def swap(self) -> None:
        if self._swaps_numpy:
            outer = _numpy_random.get_bit_generator()
            _numpy_random.set_bit_generator(self._numpy)
            self._numpy = outer
        if self._swaps_python:
            state = random.getstate()
            random.setstate(self._python)
            self._python = state


def global_states() -> dict[str, Any]:
    """A value for each global generator, which changes whenever something draws from it."""
    with LOCK:
        state = _numpy_random.get_bit_generator().state["state"]
        return {NUMPY: [np.asarray(v).tolist() for v in state.values()], PYTHON: random.getstate()}


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seeds the global generators for all threads, and gives the caller's back afterwards."""
    generators = GlobalGenerators(seed)
    generators.swap()
    try:
        yield
    finally:
        generators.swap()
