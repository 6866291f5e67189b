"""Past versions of a network's policies, for self-play.

They are variables of the network, so checkpoints, sync ops and Ray carry them as they do weights.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from tfrl.networks.variables import Variables, value_of
from tfrl.system.lazy import keras

POOL = "opponent_pool"
"""The partition of its variables. They belong to one run, and only the global agent writes them."""
_FIELDS = ("number", "step", "rating", "games", "points")
RECORD = np.dtype([(name, float) for name in _FIELDS])
"""A slot's snapshot, numbered from 1, and the live policy's recent games and points against it."""


class OpponentPool:
    def __init__(self, variables: Variables, size: int, dtype: str) -> None:
        """variables: those of the network that acting needs, which a snapshot holds."""
        self._names, self._sources, self._dtype = list(variables), list(variables.values()), dtype
        self._sizes = [math.prod(each.shape) for each in self._sources]
        zeros = functools.partial(keras.Variable, "zeros", trainable=False, autocast=False)
        self._snapshots = zeros((size, sum(self._sizes)), dtype)
        self._records = zeros((size, len(_FIELDS)), "float64")
        self.weights = [self._snapshots, self._records]

    @property
    def records(self) -> np.ndarray:
        """A copy: a `RECORD` for each slot. An empty slot has the number 0."""
        return value_of(self._records).copy().view(RECORD)[:, 0]

    @records.setter
    def records(self, records: np.ndarray) -> None:
        self._records.assign(records[:, None].view(float))

    def store(self, slot: int) -> None:
        """Copies the network's current weights into the slot."""
        row = np.concatenate([value_of(each).ravel() for each in self._sources], dtype=self._dtype)
        self._snapshots.value[slot].assign(row)

    def load(self, slot: int, variables: Variables) -> None:
        """Gives the slot's weights to another network's variables."""
        parts = np.split(self._snapshots.value[slot].numpy(), np.cumsum(self._sizes)[:-1])
        for name, values in zip(self._names, parts, strict=True):
            variables[name].assign(values.reshape(variables[name].shape))


def scores_against_live(records: np.ndarray) -> np.ndarray:
    """[slots]: each snapshot's share of the points, counting one drawn game more. 0 if empty."""
    scores = (records["games"] - records["points"] + 0.5) / (records["games"] + 1)
    return scores * (records["number"] > 0)
