"""The driver's side: stand-ins that let the loop and the tester use actors as they use threads."""

import collections
import dataclasses
import functools
import itertools
import threading
from typing import Any

import ray

from tfrl.algorithms.agent import Agent, Weights
from tfrl.algorithms.global_agent import GlobalAgent
from tfrl.cluster.carrier import Carrier, dismiss
from tfrl.cluster.guest import Assignment, Guest, Parcel
from tfrl.cluster.luggage import Luggage
from tfrl.cluster.remote_store import Keeper, RemoteStore
from tfrl.config.schema import TrainConfig
from tfrl.environment.backends.in_process import Season
from tfrl.environment.manager import Collected
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import FAULTS, Supervision
from tfrl.errors import Interrupted
from tfrl.runtime.loop_state import State
from tfrl.runtime.showing import Selection
from tfrl.runtime.table import Schedule


class Crew:
    """A run's actors."""

    def __init__(
        self,
        config: TrainConfig,
        spec: EnvironmentSpec,
        luggage: Luggage,
        homes: list[str],
        supervision: Supervision,
    ) -> None:
        """homes: for each worker, the node on which a CPU is reserved for it."""
        self._homes = homes
        self.config, self.spec, self._supervision = config, spec, supervision
        self._luggage = ray.put(luggage)
        self._carriers: list[Carrier] = []
        self._of_workers: list[Carrier] = []
        self._versions = itertools.count()
        self._lock = threading.Lock()
        self._latest: tuple[object, Parcel] | None = None

    def hire_workers(self, master: GlobalAgent, backend: str, season: Season) -> list[Any]:
        indices = range(self.config.worker_total)
        return [RemoteWorker(self, master, index, backend, season) for index in indices]

    def store(self) -> Any:
        recipe = Keeper, self.config, self.spec
        name = "The replay store, with the steps that it held,"
        home = ray.get_runtime_context().get_node_id()
        self._carriers.append(Carrier(name, self._luggage, lambda: recipe, home, self._supervision))
        return RemoteStore(self._carriers[-1])

    def tables(self, agent: Agent, spec: EnvironmentSpec, count: int, seats: int) -> list[Any]:
        """On the workers' actors, or without those on actors of their own."""
        while len(self._of_workers) < count:
            self.carry(lambda: (Guest, self.config, self.spec, None))
        return [RemoteTable(self, each, agent, spec, seats) for each in self._of_workers[:count]]

    def carry(self, recipe: Any) -> Carrier:
        index = len(self._of_workers)
        carrier = Carrier(
            f"Worker {index}", self._luggage, recipe, self._homes[index], self._supervision
        )
        self._carriers.append(carrier)
        self._of_workers.append(carrier)
        return carrier

    def parcel(self, agent: Agent, edition: object) -> Parcel:
        """The agent's weights. They are sent anew only when `edition` differs from the last."""
        with self._lock:
            if self._latest is None or self._latest[0] != edition:
                weights: Weights = {k: v.numpy() for k, v in agent.network.variables.items()}
                self._latest = edition, Parcel(next(self._versions), ray.put(weights))
            return self._latest[1]

    def close(self) -> None:
        dismiss(self._carriers)


class RemoteWorker:
    """A `Worker` in an actor."""

    def __init__(
        self, crew: Crew, master: GlobalAgent, thread: int, backend: str, season: Season
    ) -> None:
        self.thread, self.agent = thread, master
        self.environment_count = len(master.config.thread_environments[thread])
        self.uncomposed_steps = 0
        self._crew, self._backend, self._season = crew, backend, season
        self._episode_counts: collections.Counter[int] = collections.Counter()
        self._is_settled = True
        self._carrier = crew.carry(self._recipe)
        self.sync()

    def sync(self) -> None:
        """The next rollout takes the weights of now."""
        master = self.agent
        self._parcel = self._crew.parcel(master, (master.global_step, master.update_count))

    def collect(self) -> Collected:
        self._is_settled = False
        collected, self.uncomposed_steps = self._carrier.call("collect", self._parcel)
        self._episode_counts.update(each.environment for each in collected.episodes)
        self._is_settled = True
        return collected

    def state(self) -> State | None:
        """None if the actor has failed, or is still in a rollout that the driver gave up on."""
        try:
            return self._carrier.call("state") if self._is_settled else None
        except (*FAULTS, Interrupted):
            return None

    def restore(self, state: State) -> None:
        self.uncomposed_steps = self._carrier.call("restore", state)

    def _recipe(self) -> tuple[Any, ...]:
        """A replacement goes on with episodes that no one has played."""
        config, plan = self._crew.config, self._season.plan
        played = max(self._episode_counts.values(), default=-1) + 1
        first = plan.first_index + played * config.run.environment_count
        season = dataclasses.replace(
            self._season, plan=dataclasses.replace(plan, first_index=first)
        )
        driver_reads_them = config.loss.episode_return or config.off_policy.update_at_episode_end
        ships = config.cluster.ray_replay_actor and not driver_reads_them
        assignment = Assignment(self.thread, self._backend, season, self.agent.global_step, ships)
        return Guest, config, self._crew.spec, assignment


class RemoteTable:
    """A `Table` in an actor, which acts with its own copy of the agent."""

    def __init__(
        self, crew: Crew, carrier: Carrier, agent: Agent, spec: EnvironmentSpec, seats: int
    ) -> None:
        self._crew, self._carrier, self._agent, self._spec, self._seats = (
            crew,
            carrier,
            agent,
            spec,
            seats,
        )

    def play(
        self,
        numbers: list[int],
        schedule: Schedule,
        _: Any,
        __: Any,
        selection: Selection | None,
        ___: Any,
    ) -> dict[int, dict[str, Any]]:
        recorder = selection.projector.recorder if selection else None
        recording = (recorder.config, recorder.films_live) if recorder else None
        parcel = self._crew.parcel(self._agent, schedule)
        results, traces = self._carrier.call(
            "play", parcel, self._spec, self._seats, numbers, schedule, recording
        )
        for trace in traces:
            assert selection is not None
            summary = {name: each for name, each in trace.summary.items() if name != "source"}
            selection.offer(summary, -summary["episode"], functools.partial(_same, trace))
        return results

    def verdict(self, results: list[Any]) -> dict[str, Any]:
        return self._carrier.call("verdict", self._spec, self._seats, results)

    def close(self) -> None:
        """The crew ends the actors."""


def _same(value: Any) -> Any:
    return value
