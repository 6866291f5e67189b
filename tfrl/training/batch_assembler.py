"""Gathers rollouts into the big batches that fresh updates learn from."""

from tfrl.environment.manager import Collected
from tfrl.experience.accumulator import BigBatchAccumulator, EpisodePacker
from tfrl.experience.batch import ExperienceBatch
from tfrl.runs.loop_state import State
from tfrl.training.workers import Worker


class BatchAssembler:
    """Builds big batches from rollouts or, under --episode_return, from whole episodes."""

    def __init__(self, workers: list[Worker], big_batch_size: int) -> None:
        config, self._workers = workers[0].agent.config, workers
        self._network = workers[0].agent.network
        self._accumulator = BigBatchAccumulator[ExperienceBatch](big_batch_size)
        self._ready: list[ExperienceBatch] = []
        self._packer = None
        if config.returns.episode_return:
            self._packer = EpisodePacker(config.batches.batch_size, big_batch_size)

    @property
    def waiting_steps(self) -> int:
        if not self._packer:
            return self._accumulator.waiting_steps
        return self._packer.waiting_steps + sum(w.uncomposed_steps for w in self._workers)

    def add(self, rollouts: list[Collected]) -> None:
        if self._packer:
            self._packer.add([each for rollout in rollouts for each in rollout.composites])
        else:
            self._ready += filter(None, (self._accumulator.add(each.batch) for each in rollouts))

    def take(self) -> ExperienceBatch | None:
        """The next complete big batch, or None if more rollouts are needed."""
        if self._packer:
            return self._packer.take(float(self._network.reward_scale()))
        return self._ready.pop(0) if self._ready else None

    def state(self) -> State:
        return {"waiting": (self._packer or self._accumulator).waiting, "ready": self._ready}

    def restore(self, state: State) -> None:
        (self._packer or self._accumulator).waiting = state["waiting"]
        self._ready = state["ready"]
