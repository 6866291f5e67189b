"""Draws from the replay store for the auxiliary tasks."""

from typing import NamedTuple

import numpy as np
from optree import tree_map

from tfrl.experience.batch import Sequences, concatenate
from tfrl.experience.replay.store import ReplayStore
from tfrl.features.auxiliary.config import AuxiliaryConfig
from tfrl.spaces.observations import Observation

EVEN, SKEWED = "even", "skewed"
SKEWED_LENGTH = 3


class AuxiliaryBatch(NamedTuple):
    """N sequences that were drawn for the auxiliary tasks."""

    observation: Observation
    """[L + 1, N, ...]"""
    stored: Sequences
    """The sequences without their observations. All weights are 0 if the store had none to draw."""


AuxiliaryBatches = dict[str, AuxiliaryBatch]
"""Batches by kind of draw. An update's gradient steps take equal shares of the sequences."""


def kind_of(task: str) -> str:
    """The kind of draw for a task. Skewed ones overstate rewards, so no other task uses them."""
    return SKEWED if task == "reward_prediction" else EVEN


def draw_batches(
    store: ReplayStore,
    config: AuxiliaryConfig,
    sequence_length: int,
    gradient_steps: int,
    generator: np.random.Generator,
    held_out: bool = False,
) -> AuxiliaryBatches:
    """Draws one update's sequences for each kind of draw that the tasks need."""
    batches, decisions = {}, config.auxiliary_batch_size
    for kind in sorted(set(map(kind_of, config.auxiliary_tasks))):
        if kind == SKEWED:
            length, count = SKEWED_LENGTH, gradient_steps * 2 * -(-decisions // (2 * SKEWED_LENGTH))
            drawn = store.draw_skewed(count, length, generator, held_out)
        else:
            length = sequence_length
            count = gradient_steps * -(-decisions // length)
            drawn = store.draw_uniformly(count, length, generator, held_out=held_out)
        batches[kind] = _auxiliary_batch(drawn or store.blank(count, length))
    return batches


def _auxiliary_batch(stored: Sequences) -> AuxiliaryBatch:
    trajectory = stored.trajectory
    last = tree_map(lambda values: values[-1:], trajectory.final_observation)
    bare = trajectory._replace(observation={}, final_observation={}, following_observation={})
    return AuxiliaryBatch(
        concatenate([trajectory.observation, last], 0), stored._replace(trajectory=bare)
    )
