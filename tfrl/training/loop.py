"""The training loop, which learns from three sources: fresh batches, replay and demonstrations.

In each round the leading source gives an update, any replay follows, and the round is reported.
Synchronous training leads with one group of all workers. Asynchronous training gives each worker a
group, and a thread, of its own. On Ray it is one group whose workers never wait. An offline
algorithm leads with its demonstrations.
"""

import functools
import time
from collections.abc import Sequence
from typing import Protocol

from tfrl.environment.supervisor import Supervisor
from tfrl.system.threads import run_together
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.monitor import Monitor
from tfrl.training.replay import Replay


class Source(Protocol):
    """Leads the rounds of one thread."""

    replay: Replay | None
    awaits_report: bool
    """Set by an update, and cleared once its round has been reported."""

    @property
    def is_mid_round(self) -> bool:
        """Whether a run that stopped now would not resume exactly."""

    @property
    def is_exhausted(self) -> bool:
        """Whether it has no more to teach, so that the run ends before --max_timestep."""

    def advance(self, monitor: Monitor) -> None:
        """Takes an update, or else gathers what the next one needs."""


def train(
    agent: GlobalAgent, sources: Sequence[Source], monitor: Monitor, supervisor: Supervisor
) -> None:
    """Learns from all sources in parallel, up to --max_timestep."""
    jobs = [functools.partial(_train, agent, each, monitor, supervisor) for each in sources]
    run_together(jobs, supervisor.failed)


def _train(agent: GlobalAgent, source: Source, monitor: Monitor, supervisor: Supervisor) -> None:
    """A run saved between any two iterations of this loop resumes exactly."""
    while not supervisor.is_stopping or source.is_mid_round:
        if source.replay and source.replay.has_updates_due:
            start = time.perf_counter()
            metrics = source.replay.update(agent.global_step)
            monitor.on_replay(metrics, time.perf_counter() - start)
        elif source.awaits_report:
            monitor.on_round(is_last=source.is_exhausted)
            source.awaits_report = False
        elif agent.global_step >= agent.config.run.max_timestep or source.is_exhausted:
            return
        else:
            source.advance(monitor)
