"""Gathers experience batches into big batches of a fixed shape."""

from tfrl.experience.arrays import concatenate
from tfrl.experience.batch import ExperienceBatch


class BigBatchAccumulator:
    def __init__(self, big_batch_size: int) -> None:
        self._big_batch_size = big_batch_size
        self._waiting: list[ExperienceBatch] = []
        self._width = 0

    @property
    def waiting_steps(self) -> int:
        return sum(int(batch.trajectory.steps.sum()) for batch in self._waiting)

    def add(self, batch: ExperienceBatch) -> ExperienceBatch | None:
        """Takes B batches as [T, B], and returns the big batch that they complete, if they do."""
        width = self._width + batch.log_prob.shape[1]
        if width > self._big_batch_size:
            raise ValueError(f"{width} batches overflow a big batch of {self._big_batch_size}.")
        self._waiting.append(batch)
        self._width = width
        if width < self._big_batch_size:
            return None
        full, self._waiting, self._width = self._waiting, [], 0
        return full[0] if len(full) == 1 else concatenate(full, axis=1)
