"""What a worker's actor holds: the same worker and test table that a thread would."""

import contextlib
import copy
import dataclasses
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

from tfrl.cluster.luggage import Luggage
from tfrl.config.schema import RecordingConfig, TrainConfig
from tfrl.environment.backends.in_process import Season
from tfrl.environment.episodes import Ending, EpisodeTrace, is_drawn
from tfrl.environment.manager import Collected, Episode
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import Supervision
from tfrl.runtime import preflight
from tfrl.runtime.startup import take_over_process
from tfrl.watchdog import exit_when_frozen

if TYPE_CHECKING:
    from tfrl.runtime.table import Schedule, Table


class Parcel(NamedTuple):
    """Weights in the object store. A node fetches them once, and only for a new version."""

    version: int
    weights: ray.ObjectRef


class Assignment(NamedTuple):
    index: int  # type: ignore[assignment]
    backend: str
    season: Season
    global_step: int
    ships_composites: bool
    """They go to the store's actor through the object store, and never to the driver."""


class SentTrace(NamedTuple):
    """Stands in for a `PendingTrace`, which would bring whole rollouts along."""

    ending: Ending
    can_be_shown: bool
    trace: Any

    def build(self) -> EpisodeTrace:
        return self.trace


class Guest(contextlib.ExitStack):
    def __init__(
        self,
        luggage: Luggage,
        config: TrainConfig,
        spec: EnvironmentSpec,
        assignment: Assignment | None,
    ) -> None:
        """Without an assignment, it only tests."""
        super().__init__()
        self._luggage, self._assignment = luggage, assignment
        run = dataclasses.replace(config.run, thread_count=1, device="cpu")
        self._spec = spec = self._at_home(spec)
        self._config = dataclasses.replace(config, run=run, environment=spec.config)
        self._supervision = Supervision(spec.config)
        self.enter_context(preflight.watch(self._supervision))
        take_over_process()
        preflight.load_tensorflow(self._config, spec)
        from tfrl.algorithms.agent import Agent, make_compiler
        from tfrl.runtime.workers import make_worker

        self._agent = Agent(self._config, spec, make_compiler(self._config, spec))
        self._version: int | None = None
        self._tables: dict[bool, Table] = {}
        if assignment:
            index, backend, season, global_step, _ = assignment
            indices = config.thread_environments[index]
            self._worker = make_worker(
                self._agent, index, indices, backend, season, global_step, self._supervision, self
            )
        if spec.config.env_timeout:
            exit_when_frozen(spec.config.env_timeout)

    def collect(self, parcel: Parcel) -> tuple[Collected, int]:
        """With the worker's `uncomposed_steps`."""
        self._load(parcel)
        collected = self._worker.collect()
        collected = collected._replace(episodes=self._for_sending(collected.episodes))
        if self._assignment and self._assignment.ships_composites:
            collected = collected._replace(composites=[ray.put(collected.composites)])  # type: ignore[list-item]
        return collected, self._worker.uncomposed_steps

    def state(self) -> dict[str, Any] | None:
        return self._worker.state()

    def restore(self, state: dict[str, Any]) -> int:
        self._worker.restore(copy.deepcopy(state))  # Arrays from the object store are read-only.
        return self._worker.uncomposed_steps

    def play(
        self,
        parcel: Parcel,
        spec: EnvironmentSpec,
        seats: int,
        numbers: list[int],
        schedule: "Schedule",
        recording: tuple[RecordingConfig, bool] | None,
    ) -> tuple[dict[int, dict[str, Any]], list[EpisodeTrace]]:
        """The episodes' rows, and the traces of those that may be shown."""
        from tfrl.runtime.showing import Projector, Selection

        self._load(parcel)
        traces: list[EpisodeTrace] = []
        selection = None
        if recording:
            recorder: Any = SimpleNamespace(
                config=recording[0],
                films_live=recording[1],
                show=lambda _, trace, *__: traces.append(trace),
            )
            selection = Selection(Projector(recorder, self._config, spec), spec, "", dict)
        actor, scale = self._agent.actor(critic=True), float(self._agent.network.reward_scale())
        table, failed = self._table(spec, seats), self._supervision.failed
        try:
            results = table.play(numbers, schedule, actor, scale, selection, failed)
        except BaseException:
            table.close()
            raise
        if selection:
            selection.show_best(may_be_replaced=False)
        return results, traces

    def verdict(self, spec: EnvironmentSpec, seats: int, results: list[Any]) -> dict[str, Any]:
        return self._table(spec, seats).verdict(results)

    def _table(self, spec: EnvironmentSpec, seats: int) -> "Table":
        from tfrl.runtime.tester import make_table

        if spec.training not in self._tables:
            table = make_table(self._agent, self._at_home(spec), seats, self._supervision)
            self._tables[spec.training] = table
            self.callback(table.close)
        return self._tables[spec.training]

    def _load(self, parcel: Parcel) -> None:
        if parcel.version != self._version:
            self._agent.load(ray.get(parcel.weights))
            self._version = parcel.version

    def _at_home(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        kwargs = self._luggage.with_local_paths(spec.config.env_kwargs)
        return dataclasses.replace(spec, config=dataclasses.replace(spec.config, env_kwargs=kwargs))

    def _for_sending(self, episodes: list[Episode]) -> list[Episode]:
        """Only the steps of episodes that the driver could choose to show."""
        recording = self._config.recording
        traced = [each for each in episodes if each.trace]
        best = max(
            reversed(traced), key=lambda each: each.summary["extrinsic_reward"], default=None
        )
        sent = []
        for episode in episodes:
            trace: Any = None
            if (pending := episode.trace) and (
                recording.show_episodes != "best" or episode is best
            ):
                is_wanted = episode is best or is_drawn(episode.key, recording.chance)
                built = pending.build() if is_wanted or pending.ending.footage else None
                trace = SentTrace(pending.ending, pending.can_be_shown, built)
            sent.append(episode._replace(trace=trace))
        return sent
