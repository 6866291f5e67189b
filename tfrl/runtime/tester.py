"""Plays a fixed list of seeded episodes on threads.

An episode has its own noise and always sits in the same row of a batch of fixed width, so its
result does not depend on the thread count.
"""

import functools
import threading
from typing import TYPE_CHECKING, Any

from tfrl.algorithms.agent import Agent
from tfrl.environment.episodes import TRACE_BYTES
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import Supervision
from tfrl.runtime.showing import Selection
from tfrl.runtime.table import Schedule, Table
from tfrl.runtime.threads import run_together

if TYPE_CHECKING:
    from tfrl.cluster.crew import Crew


def table_width(spec: EnvironmentSpec) -> int:
    return 16 if spec.observations.bytes_per_step * 16_000 < TRACE_BYTES else 4


def make_table(agent: Agent, spec: EnvironmentSpec, seats: int, supervision: Supervision) -> Table:
    novelty = agent.intrinsic_reward if agent.network.novelty else None
    return Table(spec, agent.config.loss.gamma, table_width(spec), seats, supervision, novelty)


class Tester:
    def __init__(
        self,
        agent: Agent,
        spec: EnvironmentSpec,
        thread_count: int,
        most_environments: int | None,
        supervision: Supervision,
        crew: "Crew | None" = None,
    ) -> None:
        """With a crew, each thread only waits for an actor."""
        self.agent = agent
        self.spec = spec
        self._width = table_width(spec)
        most = most_environments or thread_count * self._width
        threads = min(thread_count, most)
        if crew:
            self._tables: list[Table] = crew.tables(agent, spec, threads, most // threads)
        else:
            self._tables = [
                make_table(agent, spec, most // threads, supervision) for _ in range(threads)
            ]

    def play(self, schedule: Schedule, selection: Selection | None) -> list[dict[str, Any]]:
        """One row for each episode, in order."""
        shares: dict[Table, list[int]] = {}
        for number in range(schedule.episode_count):
            turn, row = divmod(number, self._width)
            shares.setdefault(self._tables[(turn + row) % len(self._tables)], []).append(number)
        actor, scale = self.agent.actor(critic=True), float(self.agent.network.reward_scale())
        results: dict[int, dict[str, Any]] = {}
        failed = threading.Event()

        def play_share(table: Table) -> None:
            results.update(table.play(shares[table], schedule, actor, scale, selection, failed))

        run_together([functools.partial(play_share, table) for table in shares], failed)
        return [results[number] for number in range(schedule.episode_count)]

    def score_dataset(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        """The environment's own verdict on a whole test, if it has one."""
        results = [row["result"] for row in rows if "result" in row]
        return self._tables[0].verdict(results) if results else {}

    def close(self) -> None:
        for table in self._tables:
            table.close()
