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


def train_groups(
    agent: GlobalAgent, groups: list[WorkerGroup], monitor: Monitor, supervisor: Supervisor
) -> None:
    """Warms up the normalisers, then trains all worker groups in parallel to --max_timestep."""
    while agent.global_step < agent.config.warmup_steps and not supervisor.is_stopping:
        for group in groups:
            for collected in _collect(agent, group, monitor, is_warm_up=True):
                agent.observe(collected.batch)
        for group in groups:
            group.sync()
    jobs = [functools.partial(_train, agent, group, monitor, supervisor) for group in groups]
    run_together(jobs, supervisor.failed)


def _train(
    agent: GlobalAgent, group: WorkerGroup, monitor: Monitor, supervisor: Supervisor
) -> None:
    """Runs one group. A run saved between any two iterations of this loop resumes exactly."""
    while not supervisor.is_stopping or group.is_mid_round:
        start = time.perf_counter()
        if group.replay and group.replay.has_updates_due:
            metrics = group.replay.update(agent.global_step)
            monitor.on_replay(metrics, time.perf_counter() - start)
        elif group.awaits_report:
            monitor.on_round()
            group.awaits_report = False
        elif agent.global_step >= agent.config.run.max_timestep:
            return
        elif big_batch := group.assembler.take():
            metrics = group.update(big_batch)
            monitor.on_update(metrics, time.perf_counter() - start)
        else:
            rollouts = _collect(agent, group, monitor, is_warm_up=False)
            start = time.perf_counter()
            group.receive(rollouts)
            monitor.on_replay(None, time.perf_counter() - start)


def _collect(
    agent: GlobalAgent, group: WorkerGroup, monitor: Monitor, is_warm_up: bool
) -> list[Collected]:
    waiting_steps = 0 if is_warm_up else group.assembler.waiting_steps
    arrivals = group.collect(is_warm_up)
    rollouts = [collected for _, collected in arrivals]
    global_step = agent.global_step + waiting_steps + sum(each.step_count for each in rollouts)
    for worker, collected in arrivals:
        monitor.on_rollout(worker.thread, collected, global_step)
    return rollouts
