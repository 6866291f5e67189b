"""Collection without a barrier for one learner: workers go on while it learns."""

import queue

from tfrl.environment.manager import Collected
from tfrl.runtime.threads import start_job
from tfrl.runtime.workers import Worker


class Relay:
    """Each worker has at most one rollout under way or waiting, so a slow learner holds them up
    rather than falling behind.
    """

    def __init__(self, workers: list[Worker]) -> None:
        self.update_count = 0
        """Fresh updates, by which lag is counted."""
        self._idle = list(workers)
        self._arrivals: queue.SimpleQueue[tuple[Worker, Collected, int] | BaseException] = (
            queue.SimpleQueue()
        )

    def next(self) -> tuple[Worker, Collected, int]:
        """The first rollout to arrive, and the updates since its weights were sent."""
        while self._idle:
            self._send_out(self._idle.pop())
        arrival = self._arrivals.get()
        if isinstance(arrival, BaseException):
            raise arrival
        worker, collected, sent_at = arrival
        self._send_out(worker)
        return worker, collected, self.update_count - sent_at

    def _send_out(self, worker: Worker) -> None:
        worker.sync()
        sent_at = self.update_count
        start_job(
            lambda: self._arrivals.put((worker, worker.collect(), sent_at)), self._arrivals.put
        )
