"""Gathers experience batches into big batches of a fixed shape."""

from typing import Generic, TypeVar

from tfrl.experience.batch import ExperienceBatch, Sequences, concatenate

Batch = TypeVar("Batch", ExperienceBatch, Sequences)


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
