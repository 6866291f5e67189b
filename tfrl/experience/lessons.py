"""Draws from the replay store for the auxiliary tasks."""

from typing import NamedTuple

import numpy as np

from tfrl.config.schema import TrainConfig
from tfrl.environment.observations import Observation
from tfrl.experience.arrays import concatenate, map_arrays
from tfrl.experience.batch import Sequences
from tfrl.experience.replay_store import ReplayStore

EVEN, SKEWED = "even", "skewed"
SKEWED_LENGTH = 3


class Lesson(NamedTuple):
    observation: Observation
    """[L + 1, N, ...]"""
    stored: Sequences
    """Without its observations. Nothing has weight if the store had nothing to give."""


Lessons = dict[str, Lesson]
"""By kind of draw. Each gradient step of an update takes an equal share of the sequences."""


def kind_of(task: str) -> str:
    """Skewed sequences misstate how common rewards are, so they feed no other task."""
    return SKEWED if task == "reward_prediction" else EVEN


def draw_lessons(
    store: ReplayStore,
    config: TrainConfig,
    gradient_steps: int,
    generator: np.random.Generator,
    held_out: bool = False,
) -> Lessons:
    lessons, decisions = {}, config.auxiliary.auxiliary_batch_size
    for kind in sorted(set(map(kind_of, config.auxiliary.auxiliary_tasks))):
        if kind == SKEWED:
            length, count = SKEWED_LENGTH, gradient_steps * 2 * -(-decisions // (2 * SKEWED_LENGTH))
            drawn = store.draw_skewed(count, length, generator, held_out)
        else:
            length = config.replay.replay_sequence_length
            count = gradient_steps * -(-decisions // length)
            drawn = store.draw_evenly(count, length, generator, held_out=held_out)
        lessons[kind] = _lesson(drawn or store.blank(count, length))
    return lessons


def _lesson(stored: Sequences) -> Lesson:
    trajectory = stored.trajectory
    last = map_arrays(lambda values: values[-1:], trajectory.final_observation)
    bare = trajectory._replace(observation={}, final_observation={}, following_observation={})
    return Lesson(concatenate([trajectory.observation, last], 0), stored._replace(trajectory=bare))
