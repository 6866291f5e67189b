"""The training loop. Its three modes differ only in how workers are grouped.

In each round, a group collects a big batch, learns from it, replays, and reports. Synchronous
training is one group of all workers. Asynchronous training gives each worker a group, and a thread,
of its own. Asynchronous training on Ray is one group whose workers never wait.
"""

import functools
import time

from tfrl.environment.manager import Collected
from tfrl.environment.supervisor import Supervisor
from tfrl.system.threads import run_together
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.monitor import Monitor
from tfrl.training.worker_group import WorkerGroup


class TrainingLoop:
    """Warms up the normalisers, then trains all worker groups in parallel to --max_timestep."""

    def __init__(
        self,
        global_agent: GlobalAgent,
        groups: list[WorkerGroup],
        monitor: Monitor,
        supervisor: Supervisor,
    ) -> None:
        self._global_agent, self._groups = global_agent, groups
        self._monitor, self._supervisor = monitor, supervisor

    def run(self) -> None:
        self._warm_up()
        jobs = [functools.partial(self._train, group) for group in self._groups]
        run_together(jobs, self._supervisor.failed)

    def _warm_up(self) -> None:
        global_agent = self._global_agent
        while (
            global_agent.global_step < global_agent.config.warmup_steps
            and not self._supervisor.is_stopping
        ):
            for group in self._groups:
                for collected in self._collect(group, waiting_steps=0, is_warm_up=True):
                    global_agent.observe(collected.batch)
            for group in self._groups:
                group.sync()

    def _train(self, group: WorkerGroup) -> None:
        """Runs one group. A run saved between any two iterations of this loop resumes exactly."""
        global_agent, monitor, replay = self._global_agent, self._monitor, group.replay
        while not self._supervisor.is_stopping or group.is_mid_round:
            start = time.perf_counter()
            if replay and replay.has_updates_due:
                monitor.on_replay(
                    replay.update(global_agent.global_step), time.perf_counter() - start
                )
            elif group.awaits_report:
                monitor.on_round()
                group.awaits_report = False
            elif global_agent.global_step >= global_agent.config.run.max_timestep:
                return
            elif big_batch := group.assembler.take():
                metrics = group.update(big_batch)
                monitor.on_update(metrics, time.perf_counter() - start)
            else:
                rollouts = self._collect(group, group.assembler.waiting_steps)
                start = time.perf_counter()
                group.receive(rollouts)
                monitor.on_replay(None, time.perf_counter() - start)

    def _collect(
        self, group: WorkerGroup, waiting_steps: int, is_warm_up: bool = False
    ) -> list[Collected]:
        arrivals = group.collect(is_warm_up)
        rollouts = [collected for _, collected in arrivals]
        global_step = (
            self._global_agent.global_step
            + waiting_steps
            + sum(each.step_count for each in rollouts)
        )
        for worker, collected in arrivals:
            self._monitor.on_rollout(worker.thread, collected, global_step)
        return rollouts
