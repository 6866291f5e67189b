"""A team: the workers that feed one update, and all that waits between them and it."""

import functools
import threading

import numpy as np

from tfrl.algorithms.global_agent import GlobalAgent, Metrics
from tfrl.algorithms.local_agent import AsynchronousAgent
from tfrl.config.schema import TrainConfig
from tfrl.environment.context import CONTEXT
from tfrl.environment.goals import GoalRules
from tfrl.environment.manager import Collected
from tfrl.experience.accumulator import BigBatchAccumulator
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences
from tfrl.experience.lessons import Lessons
from tfrl.experience.packer import EpisodePacker
from tfrl.experience.replay_store import ReplayStore
from tfrl.notices import log
from tfrl.runtime.loop_state import State, shape_of
from tfrl.runtime.practice import Practice
from tfrl.runtime.rehearsal import Rehearsal
from tfrl.runtime.relay import Relay
from tfrl.runtime.threads import run_together
from tfrl.runtime.tutor import Tutor
from tfrl.runtime.workers import Worker


def form_teams(
    master: GlobalAgent, workers: list[Worker], store: ReplayStore | None
) -> list["Team"]:
    groups = [[each] for each in workers] if master.config.threads_learn else [workers]
    return [Team(master, group, store) for group in groups]


def state_of(config: TrainConfig, teams: list["Team"]) -> State:
    """Nothing for asynchronous teams, which are not between two steps at the same time."""
    return {} if config.is_asynchronous else {"shape": shape_of(config), "team": teams[0].state()}


def restore_teams(config: TrainConfig, teams: list["Team"], state: State) -> None:
    if "team" not in state:
        return
    now = shape_of(config)
    if changed := [name for name, value in state["shape"].items() if now[name] != value]:
        log.info(f"  Episodes and waiting steps start afresh, since {changed[0]} has changed.")
    else:
        teams[0].restore(state["team"])


class Team:
    def __init__(
        self, master: GlobalAgent, workers: list[Worker], store: ReplayStore | None
    ) -> None:
        config, agent = master.config, workers[0].agent
        self._master, self.workers = master, workers
        self._pupil = agent if isinstance(agent, AsynchronousAgent) else Barrier(master, self)
        size = config.batches.big_batch_size or sum(each.environment_count for each in workers)
        self.intake = Intake(master, workers, size)
        self.rehearsal: Rehearsal | None = None
        self._goal_rules = GoalRules(master.spec) if config.off_policy.hindsight else None
        if store is not None and config.is_off_policy:
            self.rehearsal = Practice(config, store, self._pupil, size, self._goal_rules)
        elif store is not None:
            self.rehearsal = Rehearsal(config, store, self._pupil, size, workers[0].thread)
        self._tutor = None
        if store is not None and config.auxiliary.auxiliary_tasks:
            self._tutor = Tutor(master, agent, store, workers[0].thread)
        self._relay = None
        if config.is_asynchronous and not config.threads_learn:
            self._relay = Relay(workers, config.cluster.max_policy_lag)
        self.awaits_review = False

    def collect(self, failed: threading.Event) -> list[tuple[Worker, Collected]]:
        """One rollout from each worker, in the order of their environments. Without a barrier,
        the next to arrive.
        """
        if self._relay:
            return [self._relay.next()]
        rollouts: dict[int, Collected] = {}

        def collect_one(worker: Worker) -> None:
            rollouts[worker.thread] = worker.collect()

        run_together([functools.partial(collect_one, each) for each in self.workers], failed)
        return [(each, rollouts[each.thread]) for each in self.workers]

    def take_in(self, rollouts: list[Collected]) -> None:
        if self.rehearsal:
            self.rehearsal.remember([each for rollout in rollouts for each in rollout.composites])
        if not (self._relay and self._relay.is_too_old):
            self.intake.add(rollouts)

    def learn(self, big_batch: ExperienceBatch) -> Metrics:
        lessons = self._tutor.lessons(big_batch) if self._tutor else {}
        metrics = self._pupil.learn(big_batch, lessons) | self._member_shares(big_batch)
        if self._relay:
            metrics |= self._relay.count_update()
        if self._tutor:
            metrics = self._tutor.reviewed(metrics, lessons)
        if self.rehearsal:
            self.rehearsal.plan(self._master.global_step)
        self.awaits_review = True
        return metrics

    def sync(self) -> None:
        for worker in () if self._relay else self.workers:  # A relay syncs each as it sets out.
            worker.sync()

    def close(self) -> None:
        if self._goal_rules:
            self._goal_rules.close()

    def state(self) -> State:
        return {
            "workers": [each.state() for each in self.workers],
            "intake": self.intake.state(),
            "rehearsal": self.rehearsal.state() if self.rehearsal else None,
            "awaits_review": self.awaits_review,
        }

    def restore(self, state: State) -> None:
        for worker, own in zip(self.workers, state["workers"], strict=True):
            if own:
                worker.restore(own)
        self.intake.restore(state["intake"])
        if self.rehearsal:
            self.rehearsal.restore(state["rehearsal"])
        self.awaits_review = state["awaits_review"]

    def _member_shares(self, batch: ExperienceBatch) -> Metrics:
        spec, trajectory = self._master.spec, batch.trajectory
        if not spec.context.has_members:
            return {}
        member = spec.context.member(trajectory.observation[CONTEXT])[trajectory.steps > 0]
        return {
            f"repeat_{repeat}_share": float((member == index).mean())
            for index, repeat in enumerate(spec.config.repeats)
        }


class Barrier:
    """Learns for a synchronous team, as an asynchronous agent does for itself."""

    def __init__(self, master: GlobalAgent, team: Team) -> None:
        self._master, self._team = master, team
        self.held_out_losses = master.held_out_losses

    def learn(self, batch: ExperienceBatch, lessons: Lessons) -> Metrics:
        metrics = self._master.learn(batch, lessons)
        self._team.sync()
        return metrics

    def relearn(self, stored: Sequences, importance: np.ndarray) -> tuple[Metrics, Reanalysis]:
        result = self._master.relearn(stored, importance)
        self._team.sync()
        return result


class Intake:
    """Turns a team's rollouts into fresh big batches."""

    def __init__(self, master: GlobalAgent, workers: list[Worker], big_batch_size: int) -> None:
        config, self._workers = master.config, workers
        self._network = workers[0].agent.network
        self._accumulator = BigBatchAccumulator[ExperienceBatch](big_batch_size)
        self._ready: list[ExperienceBatch] = []
        self._packer = None
        if config.loss.episode_return:
            self._packer = EpisodePacker(config.batches.batch_size, big_batch_size)

    @property
    def waiting_steps(self) -> int:
        if not self._packer:
            return self._accumulator.waiting_steps
        return self._packer.waiting_steps + sum(w.uncomposed_steps for w in self._workers)

    def add(self, rollouts: list[Collected]) -> None:
        if self._packer:
            self._packer.add([each for rollout in rollouts for each in rollout.composites])
        else:
            self._ready += filter(None, (self._accumulator.add(each.batch) for each in rollouts))

    def take(self) -> ExperienceBatch | None:
        if self._packer:
            return self._packer.take(float(self._network.reward_scale()))
        return self._ready.pop(0) if self._ready else None

    def state(self) -> State:
        return {"waiting": (self._packer or self._accumulator).waiting, "ready": self._ready}

    def restore(self, state: State) -> None:
        (self._packer or self._accumulator).waiting = state["waiting"]
        self._ready = state["ready"]
