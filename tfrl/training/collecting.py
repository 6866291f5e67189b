"""How rollouts reach the learner: in big batches and, if wanted, collected while it updates."""

import collections
import copy
import queue
from collections.abc import Callable
from concurrent import futures

import numpy as np

from tfrl.environment.manager import Collected
from tfrl.experience.accumulator import BigBatchAccumulator, EpisodePacker
from tfrl.experience.batch import ExperienceBatch
from tfrl.networks.variables import values_of
from tfrl.runs.loop_state import State
from tfrl.system.messages import log
from tfrl.system.threads import start_future, start_job
from tfrl.training.workers import Worker

Arrivals = list[tuple[Worker, Collected]]
_DROPS_BEFORE_WARNING = 5


class BatchAssembler:
    """Builds big batches from rollouts or, under --episode_return, from whole episodes."""

    def __init__(self, workers: list[Worker], big_batch_size: int) -> None:
        config, self._workers = workers[0].agent.config, workers
        self._network = workers[0].agent.network
        self._accumulator = BigBatchAccumulator[ExperienceBatch](big_batch_size)
        self._ready: list[ExperienceBatch] = []
        self._packer = None
        self._unpacked_steps = 0
        """Opponents' moves, which count as steps but are in no episode that is packed."""
        if config.returns.episode_return:
            self._packer = EpisodePacker(config.batches.batch_size, big_batch_size)

    @property
    def waiting_steps(self) -> int:
        if not self._packer:
            return self._accumulator.waiting_steps
        uncomposed = sum(each.manager.uncomposed_steps for each in self._workers)
        return self._packer.waiting_steps + self._unpacked_steps + uncomposed

    def add(self, rollouts: list[Collected]) -> None:
        if self._packer:
            self._packer.add([each for rollout in rollouts for each in rollout.composites])
            for each in rollouts:
                self._unpacked_steps += each.step_count - int(each.batch.trajectory.steps.sum())
        else:
            self._ready += filter(None, (self._accumulator.add(each.batch) for each in rollouts))

    def take(self) -> ExperienceBatch | None:
        """The next complete big batch, or None if more rollouts are needed."""
        if not self._packer:
            return self._ready.pop(0) if self._ready else None
        if batch := self._packer.take(float(self._network.reward_scale())):
            moves, self._unpacked_steps = batch.step_count + self._unpacked_steps, 0
            batch = batch._replace(moves=np.array([[moves]]))
        return batch

    def state(self) -> State:
        return {"waiting": (self._packer or self._accumulator).waiting, "ready": self._ready}

    def restore(self, state: State) -> None:
        (self._packer or self._accumulator).waiting = state["waiting"]
        self._ready = state["ready"]


class OverlappedCollector:
    """--overlap: keeps one round of rollouts ahead. Workers sync only as a round starts, so which
    weights act does not depend on timing.
    """

    def __init__(self, workers: list[Worker], collect: Callable[[], Arrivals]) -> None:
        self._workers, self._collect = workers, collect
        self._start_states: list[State] | None = None
        """The workers' states before the round ahead. None until there is one."""
        self._ahead: futures.Future[Arrivals] | None = None

    @property
    def is_ahead(self) -> bool:
        """Whether the workers' weights are fixed for the next round."""
        return self._start_states is not None

    def next(self, is_last: Callable[[Arrivals], bool]) -> Arrivals:
        """Returns a round, and starts the following one unless the run will not need it."""
        ahead, self._ahead = self._ahead, None
        arrivals = ahead.result() if ahead else self._collect()
        for worker in self._workers:
            worker.sync()
        self._start_states = copy.deepcopy([each.manager.state() for each in self._workers])
        if not is_last(arrivals):
            self._ahead = start_future(self._collect)
        return arrivals

    def wait(self) -> None:
        if self._ahead:
            futures.wait([self._ahead])

    def state(self) -> State:
        """What a resumed run needs to collect the round ahead again."""
        weights = values_of(self._workers[0].agent.network.variables)
        return {"workers": self._start_states, "acting_weights": weights}

    def restore(self, state: State) -> None:
        self._start_states = copy.deepcopy(state["workers"])
        for worker in self._workers:
            worker.agent.load(state["acting_weights"])


class AsyncCollector:
    """Keeps every worker collecting, and tracks how many updates old each rollout's policy is.

    A worker has at most one rollout running or queued, so a slow learner stalls the workers rather
    than building a backlog.
    """

    def __init__(self, workers: list[Worker], max_lag: int) -> None:
        self.is_too_old = False
        """The latest rollout lags too far for a fresh update. It is still logged and stored."""
        self._max_lag, self._update_count = max_lag, 0
        self._lags: list[int] = []
        self._drops_in_a_row: collections.Counter[int] = collections.Counter()
        self._has_warned = False
        self._idle = list(workers)
        self._arrivals = queue.SimpleQueue[tuple[Worker, Collected, int] | BaseException]()

    def next(self) -> tuple[Worker, Collected]:
        """Waits for the next rollout from any worker, and starts that worker's next one."""
        while self._idle:
            self._start_rollout(self._idle.pop())
        arrival = self._arrivals.get()
        if isinstance(arrival, BaseException):
            raise arrival
        worker, collected, sent_at = arrival
        self._start_rollout(worker)
        self._note_lag(worker.thread, lag=self._update_count - sent_at)
        return worker, collected

    def count_update(self) -> dict[str, float]:
        """Counts a fresh update, the unit of policy lag. Returns its rollouts' lag metrics."""
        self._update_count += 1
        lags, self._lags = self._lags, []
        used = [each for each in lags if each <= self._max_lag]
        return {"policy_lag": max(used, default=0), "dropped_rollouts": len(lags) - len(used)}

    def _note_lag(self, worker: int, lag: int) -> None:
        self._lags.append(lag)
        self.is_too_old = lag > self._max_lag
        drops = self._drops_in_a_row[worker] + 1 if self.is_too_old else 0
        self._drops_in_a_row[worker] = drops
        if drops == _DROPS_BEFORE_WARNING and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"Worker {worker}'s last {drops} rollouts came too late to learn from. "
                "Raise --max_policy_lag or --big_batch_size."
            )

    def _start_rollout(self, worker: Worker) -> None:
        worker.sync()
        sent_at = self._update_count
        start_job(
            lambda: self._arrivals.put((worker, worker.manager.collect(), sent_at)),
            self._arrivals.put,
        )
