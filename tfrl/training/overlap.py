"""--overlap: collects the next rollouts while the learner updates on the last ones."""

import copy
from collections.abc import Callable
from concurrent import futures

from tfrl.environment.manager import Collected
from tfrl.networks.variables import values_of
from tfrl.runs.loop_state import State
from tfrl.system.threads import start_future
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
        self._start_states = copy.deepcopy([each.state() for each in self._workers])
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
