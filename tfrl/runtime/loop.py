"""The training loop. Its three modes differ only in how workers form teams.

A team collects until it has a big batch, learns from it, rehearses, and syncs.
Synchronous training is one team of all workers. Asynchronous training gives each worker a team, and
a thread, of its own.
"""

import functools
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tfrl.algorithms.global_agent import GlobalAgent
from tfrl.algorithms.local_agent import (
    AsynchronousAgent,
)
from tfrl.environment.manager import Collected
from tfrl.experience.replay_store import ReplayStore
from tfrl.runtime.monitor import Monitor
from tfrl.runtime.rehearsal import Rehearsal
from tfrl.runtime.threads import run_together
from tfrl.runtime.workers import Barrier, Intake, Worker


class TrainingLoop:
    def __init__(
        self,
        master: GlobalAgent,
        workers: list[Worker],
        store: ReplayStore | None,
        monitor: Monitor,
        interrupt: threading.Event,
    ) -> None:
        self._master, self._workers, self._store = master, workers, store
        self._monitor, self._interrupt = monitor, interrupt
        self._failed = threading.Event()

    def run(self) -> None:
        config, workers = self._master.config, self._workers
        with ThreadPoolExecutor(len(workers), "collector") as self._pool:
            self._warm_up(config.warmup_steps)
            teams = [[worker] for worker in workers] if config.is_asynchronous else [workers]
            run_together([functools.partial(self._train, team) for team in teams], self._failed)

    def _warm_up(self, steps: int) -> None:
        while self._goes_on(steps):
            for collected in self._collect(self._workers, unlearned=0):
                self._master.observe(collected.batch)
            for worker in self._workers:
                worker.sync()

    def _train(self, team: list[Worker]) -> None:
        config, agent = self._master.config, team[0].agent
        pupil = agent if isinstance(agent, AsynchronousAgent) else Barrier(self._master, team)
        size = config.batches.big_batch_size or sum(worker.environment_count for worker in team)
        intake = Intake(team, size)
        rehearsal = None
        if self._store is not None:
            rehearsal = Rehearsal(config, self._store, pupil, size, team[0].thread)
        while self._goes_on(config.run.max_timestep):
            rollouts = self._collect(team, intake.waiting_steps)
            start = time.perf_counter()
            if rehearsal:
                rehearsal.remember([each for rollout in rollouts for each in rollout.composites])
            for big_batch in intake.add(rollouts):
                metrics = pupil.learn(big_batch)
                for replayed in rehearsal.updates(self._master.global_step) if rehearsal else ():
                    self._monitor.on_replay(replayed)
                    if not self._goes_on(math.inf):
                        break
                self._monitor.on_update(metrics, time.perf_counter() - start)
                start = time.perf_counter()
                if not self._goes_on(config.run.max_timestep):
                    break

    def _collect(self, team: list[Worker], unlearned: int) -> list[Collected]:
        """One rollout from each worker, in the order of their environments."""
        others = [self._pool.submit(worker.manager.collect) for worker in team[1:]]
        rollouts: list[Collected] = [team[0].manager.collect(), *(each.result() for each in others)]
        global_step = (
            self._master.global_step + unlearned + sum(each.step_count for each in rollouts)
        )
        for worker, collected in zip(team, rollouts, strict=True):
            self._monitor.on_rollout(worker.thread, collected, global_step)
        return rollouts

    def _goes_on(self, until: float) -> bool:
        return self._master.global_step < until and not (
            self._failed.is_set() or self._interrupt.is_set()
        )
