"""Gathers experience into big batches of a fixed shape, and shuffles those into minibatches."""

from typing import Generic, TypeVar

import numpy as np
from optree import tree_map

from tfrl.experience.batch import ExperienceBatch, Sequences, Trajectory, concatenate
from tfrl.experience.composite import CompositeBatch, StoredSteps

Batch = TypeVar("Batch", ExperienceBatch, Sequences)
PADDING = -1


class BigBatchAccumulator(Generic[Batch]):
    """Collects batches until they make one big batch."""

    def __init__(self, big_batch_size: int) -> None:
        self._big_batch_size = big_batch_size
        self.waiting: list[Batch] = []

    @property
    def waiting_steps(self) -> int:
        return sum(batch.step_count for batch in self.waiting)

    @property
    def room(self) -> int:
        """How many more batches the big batch needs."""
        return self._big_batch_size - sum(batch.log_prob.shape[1] for batch in self.waiting)

    def add(self, batch: Batch) -> Batch | None:
        """Takes B batches as [T, B], and returns the big batch that they complete, if they do."""
        width = self._big_batch_size - self.room + batch.log_prob.shape[1]
        if width > self._big_batch_size:
            raise ValueError(f"{width} batches overflow a big batch of {self._big_batch_size}.")
        self.waiting.append(batch)
        if width < self._big_batch_size:
            return None
        full, self.waiting = self.waiting, []
        return full[0] if len(full) == 1 else concatenate(full, axis=1)


class EpisodePacker:
    """For --episode_return: lays whole episodes end to end, as batches [length, width]."""

    def __init__(self, length: int, width: int) -> None:
        self._length, self._width = length, width
        self.waiting: list[StoredSteps] = []

    @property
    def waiting_steps(self) -> int:
        return sum(int(each.steps.sum()) for each in self.waiting)

    def add(self, episodes: list[CompositeBatch]) -> None:
        self.waiting += [each.steps for each in episodes]

    def take(self, reward_scale: float) -> ExperienceBatch | None:
        """The next batch, or None until enough steps are buffered."""
        size = self._length * self._width
        if sum(len(each.reward) for each in self.waiting) < size:
            return None
        joined = concatenate(self.waiting, axis=0)
        self.waiting = [tree_map(lambda values: values[size:], joined)]
        return _batch(tree_map(self._columns, joined), reward_scale)

    def _columns(self, values: np.ndarray) -> np.ndarray:
        shape = self._width, self._length, *values.shape[1:]
        return values[: self._length * self._width].reshape(shape).swapaxes(0, 1)


def _batch(steps: StoredSteps, reward_scale: float) -> ExperienceBatch:
    """Converts steps [T, B] to a batch without next observations: nothing is bootstrapped."""
    trajectory = Trajectory(
        steps.observation,
        {},
        steps.mask,
        steps.action,
        steps.active,
        steps.steps,
        steps.terminated,
        steps.truncated,
        steps.state[:1],
        {},
    )
    returns, value = steps.reward[..., None], steps.value[..., None] / reward_scale
    return ExperienceBatch(trajectory, returns, returns, steps.log_prob, value, value[..., :0])


def minibatch_indices(
    kinds: np.ndarray, max_size: int, epochs: int, generator: np.random.Generator
) -> np.ndarray:
    """Sample indices, int32 [gradient steps, size]. Each epoch holds every sample once.

    kinds: bool [samples]; every minibatch gets an equal share of each. A remainder is spread over
    the minibatches, so none is tiny; `PADDING` fills the gaps.
    """
    count = -(-len(kinds) // max_size)
    size = -(-len(kinds) // count)
    order = np.full((epochs, size * count), PADDING, np.int32)
    for epoch in order:
        shuffled = generator.permutation(len(kinds))
        if kinds.any():
            shuffled = shuffled[np.argsort(kinds[shuffled], kind="stable")]
        epoch[: len(kinds)] = shuffled
    return order.reshape(epochs, size, count).transpose(0, 2, 1).reshape(epochs * count, size)
