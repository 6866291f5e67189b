"""Divides a data set's items among training, validation and tests."""

import functools
from dataclasses import dataclass

import numpy as np

from tfrl.system import seeds
from tfrl.system.seeds import Purpose


@dataclass(frozen=True)
class Items:
    """The `data_id`s that an environment offers, and how many of them training must not see.

    Which ones are held out depends on no run's seed, so runs can be compared and continued from.
    """

    size: int
    validation_count: int = 0
    test_count: int = 0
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
    order = seeds.generator(0, "held-out items").permutation(items.size)
    test, validation, training = np.split(
        order, [items.test_count, items.test_count + items.validation_count]
    )
    held_out = {Purpose.TEST: test, Purpose.VALIDATION: validation}.get(purpose, ())
    return np.sort(held_out if len(held_out) else training)


@functools.lru_cache(maxsize=4)
def _shuffled(run_seed: int, purpose: int, epoch: int, size: int) -> np.ndarray:
    return seeds.generator(run_seed, "items", purpose, epoch).permutation(size)
