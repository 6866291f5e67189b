"""Worker groups: the workers whose rollouts feed the same updates."""

import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.algorithms.feature import HookContext, Metrics, with_extras
from tfrl.algorithms.learning.demonstration_samples import make_demonstration_store
from tfrl.environment.control import EnvironmentCall
from tfrl.environment.manager import Collected
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.loop_state import State
from tfrl.system import seeds
from tfrl.system.threads import run_together
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.agents.local_agent import AsynchronousAgent
from tfrl.training.collecting import Arrivals, AsyncCollector, BatchAssembler, OverlappedCollector
from tfrl.training.fused_rounds import FusedRounds, can_fuse
from tfrl.training.monitor import Monitor
from tfrl.training.replay import Replay, SequenceReplay, TransitionReplay
from tfrl.training.workers import Worker


class WorkerGroup:
    """The `Source` of fresh batches: workers that learn together, and their replay."""

    is_exhausted = False

    def __init__(
        self,
        global_agent: GlobalAgent,
        workers: list[Worker],
        store: ReplayStore | None,
        max_policy_lag: int | None = None,
        failed: threading.Event | None = None,
        demonstrations: Sequence[Demonstration] = (),
    ) -> None:
        """With a `max_policy_lag`, the workers keep collecting during updates.

        failed: is set when a worker fails, so that the others stop.
        """
        config, agent, thread = global_agent.config, workers[0].agent, workers[0].thread
        self._global_agent, self.workers = global_agent, workers
        # A rollout ahead must not stop the loop, which raises its error on reaching that round.
        self._failed = failed if failed and not config.run.overlap else threading.Event()
        self._overlap = OverlappedCollector(workers, self._collect) if config.run.overlap else None
        agent = global_agent if self._overlap else agent  # The worker's weights lag.
        self._learner = (
            agent if isinstance(agent, AsynchronousAgent) else SyncLearner(global_agent, self.sync)
        )
        self._async_collector = None
        if max_policy_lag is not None:
            self._async_collector = AsyncCollector(workers, max_policy_lag)
        size = config.batches.big_batch_size or sum(each.environment_count for each in workers)
        self.assembler = BatchAssembler(workers, size)
        self.awaits_report = self._lags = False

        context = HookContext(
            config,
            agent.network,
            agent.compile,
            store,
            lambda stream: seeds.generator(
                config.run.seed, stream, global_agent.update_count, thread
            ),
            demonstrations,
            global_agent.network,
            global_agent.lock,
            lambda: global_agent.global_step,
        )
        self._hooks = list(filter(None, (each.update_hook(context) for each in config.features)))
        self._relabelers = list(
            filter(None, (each.relabeler(agent.spec) for each in config.features))
        )
        self._samplers = list(filter(None, (each.sampler(context) for each in config.features)))
        self._gradient_steps = 0
        self.replay: Replay | None = None
        if store is not None and config.is_off_policy:
            shown = None
            if demonstrations:
                shown = make_demonstration_store(list(demonstrations), config, agent.spec)
            own = self._relabelers, self._samplers, global_agent.measure, shown
            self.replay = TransitionReplay(config, store, self._learner, size, *own)
            self._samplers = []
        elif store is not None:
            self.replay = SequenceReplay(config, store, self._learner, size, thread)
        is_fused = not (self._hooks or self._samplers) and can_fuse(global_agent, workers[0])
        self._fused = FusedRounds(global_agent, workers[0]) if is_fused else None

    @property
    def is_mid_round(self) -> bool:
        """Whether a run that stopped now would not resume exactly."""
        return self._fused is not None and self._fused.is_mid_round

    def advance(self, monitor: Monitor) -> None:
        start = time.perf_counter()
        if big_batch := self.assembler.take():
            metrics = self.update(big_batch)
            monitor.on_update(metrics, time.perf_counter() - start)
        else:
            rollouts = self._reported_rollouts(monitor, is_warm_up=False)
            start = time.perf_counter()
            self.receive(rollouts)
            monitor.on_replay(None, time.perf_counter() - start)

    def warm_up(self, monitor: Monitor) -> None:
        """Collects a round that only the normalisers see."""
        for collected in self._reported_rollouts(monitor, is_warm_up=True):
            self._global_agent.observe(collected.batch)

    def _reported_rollouts(self, monitor: Monitor, is_warm_up: bool) -> list[Collected]:
        step = 0 if is_warm_up else self.assembler.waiting_steps
        arrivals = self.collect(is_warm_up)
        step += self._global_agent.global_step + sum(each.step_count for _, each in arrivals)
        for worker, collected in arrivals:
            monitor.on_rollout(worker.thread, collected, step)
        return [collected for _, collected in arrivals]

    def collect(self, is_warm_up: bool = False) -> Arrivals:
        """One rollout from each worker, in order, or with a policy lag the next to arrive."""
        if self._async_collector:
            return [self._async_collector.next()]
        if self._fused and not is_warm_up:
            return [(self.workers[0], self._fused.collect())]
        if self._overlap and not is_warm_up:
            self._lags = self._overlap.is_ahead
            return self._overlap.next(self._ends_the_run)
        return self._collect()

    def _ends_the_run(self, arrivals: Arrivals) -> bool:
        agent, steps = self._global_agent, sum(each.step_count for _, each in arrivals)
        return agent.global_step + steps >= agent.config.run.max_timestep

    def _collect(self) -> Arrivals:
        rollouts: dict[int, Collected] = {}

        def collect_one(worker: Worker) -> None:
            rollouts[worker.thread] = worker.manager.collect()

        run_together([functools.partial(collect_one, each) for each in self.workers], self._failed)
        return [(each, rollouts[each.thread]) for each in self.workers]

    def receive(self, rollouts: list[Collected]) -> None:
        """Passes rollouts to the replay store and, unless they lag too far, to the assembler."""
        for hook in self._hooks:
            hook.on_episodes([each for rollout in rollouts for each in rollout.episodes])
        if self.replay:
            self.replay.add([each for rollout in rollouts for each in rollout.composites])
        if not (self._async_collector and self._async_collector.is_too_old):
            self.assembler.add(rollouts)

    def update(self, big_batch: ExperienceBatch) -> Metrics:
        """Runs a fresh update inside the features' hooks, and schedules the replay after it."""
        for hook in self._hooks:
            hook.before()
        if self._samplers and not self._gradient_steps:
            self._gradient_steps = len(self._global_agent.minibatch_order(big_batch))
        update = functools.partial((self._fused or self._learner).update, big_batch)
        metrics = with_extras(self._samplers, self._gradient_steps, update)
        for hook in self._hooks:
            metrics |= hook.metrics(big_batch)
        if self._async_collector:
            metrics |= self._async_collector.count_update()
        if self._lags and metrics:
            metrics["policy_lag"] = 1
        if self.replay:
            self.replay.plan(self._global_agent.global_step)
        self.awaits_report = True
        return metrics

    def control(self, call: EnvironmentCall) -> list[Any]:
        """Passes the call to each environment, between rollouts, and returns their answers."""
        if self._overlap:
            self._overlap.wait()
        if self._fused:  # The rounds that it has run ahead did not see this call.
            self._fused.close()
            self._fused = None
        return [answer for worker in self.workers for answer in worker.manager.control(call)]

    def sync(self) -> None:
        # These collectors sync a worker themselves, before each rollout.
        if not self._async_collector and not (self._overlap and self._overlap.is_ahead):
            for worker in self.workers:
                worker.sync()

    def close(self) -> None:
        if self._overlap:
            self._overlap.wait()
        if self._fused:
            self._fused.close()
        for relabeler in self._relabelers:
            relabeler.close()

    def state(self) -> State:
        """The state for a checkpoint. Its keys are part of the checkpoint format."""
        if self._overlap and self._overlap.is_ahead:
            own = self._overlap.state()
        else:
            own = {"workers": [each.manager.state() for each in self.workers]}
        return own | {
            "intake": self.assembler.state(),
            "rehearsal": self.replay.state() if self.replay else None,
            "awaits_review": self.awaits_report,
        }

    def restore(self, state: State) -> None:
        for worker, worker_state in zip(self.workers, state["workers"], strict=True):
            if worker_state:
                worker.manager.restore(worker_state)
        if self._overlap and "acting_weights" in state:
            self._overlap.restore(state)
        self.assembler.restore(state["intake"])
        if self.replay:
            self.replay.restore(state["rehearsal"])
        self.awaits_report = state["awaits_review"]


class SyncLearner:
    """Updates the global agent and then syncs the workers, as an asynchronous agent does itself."""

    def __init__(self, global_agent: GlobalAgent, sync: Callable[[], None]) -> None:
        self._global_agent, self._sync = global_agent, sync
        self.held_out_losses = global_agent.held_out_losses

    def update(self, batch: ExperienceBatch, extras: Mapping[str, Any]) -> Metrics:
        metrics = self._global_agent.update(batch, extras)
        self._sync()
        return metrics

    def update_from_replay(
        self, stored: Sequences, importance: np.ndarray, extras: Any = None
    ) -> tuple[Metrics, Reanalysis]:
        result = self._global_agent.update_from_replay(stored, importance, extras)
        self._sync()
        return result
