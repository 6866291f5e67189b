"""--overlap: collects the next rollouts while the learner updates on the last ones."""

import copy
import threading
from collections.abc import Callable

from tfrl.environment.manager import Collected
from tfrl.networks.variables import values_of
from tfrl.storage.loop_state import State
from tfrl.system.threads import start_job
from tfrl.training.workers import Worker

Arrivals = list[tuple[Worker, Collected]]


class OverlappedCollector:
    """Keeps one round of rollouts ahead. Workers sync only as a round starts, so which weights act
    does not depend on timing.
    """

    def __init__(self, workers: list[Worker], collect: Callable[[], Arrivals]) -> None:
        self._workers, self._collect = workers, collect
        self._start_states: list[State | None] | None = None
        """The workers' states before the round ahead. None until there is one."""
        self._is_over: threading.Event | None = None
        self._outcome: list[Arrivals | BaseException] = []

    @property
    def is_ahead(self) -> bool:
        """Whether the workers' weights are fixed for the next round."""
        return self._start_states is not None

    def next(self, is_last: Callable[[Arrivals], bool]) -> Arrivals:
        """Returns a round, and starts the following one unless the run will not need it."""
        self.wait()
        arrivals = self._outcome.pop() if self._outcome else self._collect()
        if isinstance(arrivals, BaseException):
            raise arrivals
        for worker in self._workers:
            worker.sync()
        self._start_states = copy.deepcopy([each.state() for each in self._workers])
        if not is_last(arrivals):
            self._is_over = start_job(
                lambda: self._outcome.append(self._collect()), self._outcome.append
            )
        return arrivals

    def wait(self) -> None:
        if self._is_over:
            self._is_over.wait()
        self._is_over = None

    def state(self) -> State:
        """What a resumed run needs to collect the round ahead again."""
        weights = values_of(self._workers[0].agent.network.variables)
        return {"workers": self._start_states, "acting_weights": weights}

    def restore(self, state: State) -> None:
        self._start_states = copy.deepcopy(state["workers"])
        for worker in self._workers:
            worker.agent.load(state["acting_weights"])
