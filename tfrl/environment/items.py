"""Divides a data set's items among training, validation and tests."""

import functools
from dataclasses import dataclass

import numpy as np

from tfrl.system import seeds
from tfrl.system.seeds import Purpose

_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread evenly around a circle, and fall in step with no period in the data."""


@dataclass(frozen=True)
class Items:
    """The `data_id`s that an environment offers, and the shares that training must not see.

    An item's split depends on its id alone, so it is the same for every seed and as the data grows.
    """

    size: int
    validation_share: float = 0.0
    test_share: float = 0.0
    """Only an environment without a test split of its own gives up items for tests."""

    def count(self, purpose: Purpose) -> int:
        return len(_ids(self, purpose))

    def data_id(self, run_seed: int, purpose: Purpose, index: int) -> int:
        """The item of an episode. Tests go through theirs in order, the rest in shuffled epochs."""
        ids = _ids(self, purpose)
        epoch, place = divmod(index, len(ids))
        if purpose is not Purpose.TEST:
            place = _shuffled(run_seed, purpose, epoch, len(ids))[place]
        return int(ids[place])


@functools.lru_cache(maxsize=8)
def _ids(items: Items, purpose: Purpose) -> np.ndarray:
    place = np.arange(items.size) * _GOLDEN % 1
    is_test = place < items.test_share
    is_validation = (place - _GOLDEN) % 1 < items.validation_share
    own = {Purpose.TEST: is_test, Purpose.VALIDATION: is_validation}.get(purpose, np.zeros(0))
    return np.flatnonzero(own if own.any() else ~(is_test | is_validation))


@functools.lru_cache(maxsize=4)
def _shuffled(run_seed: int, purpose: int, epoch: int, size: int) -> np.ndarray:
    return seeds.generator(run_seed, "items", purpose, epoch).permutation(size)
