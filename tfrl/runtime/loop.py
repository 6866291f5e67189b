"""The training loop. Its three modes differ only in how workers form teams.

A team collects until it has a big batch, learns from it, rehearses, and is reviewed: that is a
round. Synchronous training is one team of all workers. Asynchronous training gives each worker a
team, and a thread, of its own. On a cluster, it is one team whose workers never wait.
"""

import functools
import time

from tfrl.algorithms.global_agent import GlobalAgent
from tfrl.environment.manager import Collected
from tfrl.environment.supervision import Supervision
from tfrl.runtime.monitor import Monitor
from tfrl.runtime.team import Team
from tfrl.runtime.threads import run_together


class TrainingLoop:
    def __init__(
        self, master: GlobalAgent, teams: list[Team], monitor: Monitor, supervision: Supervision
    ) -> None:
        self._master, self._teams = master, teams
        self._monitor, self._supervision = monitor, supervision

    def run(self) -> None:
        self._warm_up()
        jobs = [functools.partial(self._train, team) for team in self._teams]
        run_together(jobs, self._supervision.failed)

    def _warm_up(self) -> None:
        master = self._master
        while master.global_step < master.config.warmup_steps and not self._supervision.is_stopping:
            for team in self._teams:
                for collected in self._collect(team, unlearned=0):
                    master.observe(collected.batch)
            for team in self._teams:
                team.sync()

    def _train(self, team: Team) -> None:
        """A run can be saved, and go on exactly, between any two passes."""
        master, monitor, rehearsal = self._master, self._monitor, team.rehearsal
        while not self._supervision.is_stopping:
            start = time.perf_counter()
            if rehearsal and rehearsal.is_owing:
                monitor.on_replay(rehearsal.update(master.global_step), time.perf_counter() - start)
            elif team.awaits_review:
                monitor.on_round()
                team.awaits_review = False
            elif master.global_step >= master.config.run.max_timestep:
                return
            elif big_batch := team.intake.take():
                metrics = team.learn(big_batch)
                monitor.on_update(metrics, time.perf_counter() - start)
            else:
                rollouts = self._collect(team, team.intake.waiting_steps)
                start = time.perf_counter()
                team.take_in(rollouts)
                monitor.on_replay(None, time.perf_counter() - start)

    def _collect(self, team: Team, unlearned: int) -> list[Collected]:
        arrivals = team.collect(self._supervision.failed)
        rollouts = [collected for _, collected in arrivals]
        global_step = (
            self._master.global_step + unlearned + sum(each.step_count for each in rollouts)
        )
        for worker, collected in arrivals:
            self._monitor.on_rollout(worker.thread, collected, global_step)
        return rollouts
