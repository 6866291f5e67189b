"""Auxiliary tasks in the training loop: draws their lessons, and reports their losses."""

import numpy as np

from tfrl import seeds
from tfrl.algorithms.agent import Agent
from tfrl.algorithms.global_agent import GlobalAgent, Metrics
from tfrl.config.schema import task_name
from tfrl.experience.batch import ExperienceBatch
from tfrl.experience.lessons import Lessons, draw_lessons, kind_of
from tfrl.experience.replay_store import ReplayStore


class Tutor:
    def __init__(self, master: GlobalAgent, agent: Agent, store: ReplayStore, thread: int) -> None:
        self._master, self._agent, self._store, self._thread = master, agent, store, thread
        self._config = master.config
        self._tasks = master.config.auxiliary.auxiliary_tasks
        self._gradient_steps = 0

    def lessons(self, batch: ExperienceBatch) -> Lessons:
        """For the update on this batch."""
        self._gradient_steps = self._gradient_steps or len(self._master.minibatch_order(batch))
        return draw_lessons(
            self._store, self._config, self._gradient_steps, self._generator("lessons")
        )

    def reviewed(self, metrics: Metrics, lessons: Lessons) -> Metrics:
        """Without the losses of tasks that had nothing to learn from, and with held-out ones."""
        for task in self._tasks:
            if not _teaches(lessons, task):
                del metrics[f"{task_name(task)}_loss"]
        if self._config.replay.replay_hold_out:
            unseen = draw_lessons(self._store, self._config, 1, self._generator("held out"), True)
            for task, loss in zip(self._tasks, self._agent.task_losses(unseen), strict=True):
                if _teaches(unseen, task):
                    metrics[f"held_out_{task_name(task)}_loss"] = float(loss)
        return metrics

    def _generator(self, stream: str) -> np.random.Generator:
        return seeds.generator(
            self._config.run.seed, stream, self._master.update_count, self._thread
        )


def _teaches(lessons: Lessons, task: str) -> bool:
    return bool(lessons[kind_of(task)].stored.weight.any())
