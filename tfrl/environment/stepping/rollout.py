"""A rollout: what B environments and their policy did in T decisions, in the order of play."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.backends.base import TurnEvents
from tfrl.environment.episodes import Ending
from tfrl.experience.batch import Scores, concatenate
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation


class Rollout(NamedTuple):
    """T decisions of B environments. Fields mean what they do in `ExperienceBatch`."""

    observation: Observation
    final_observation: Observation
    mask: np.ndarray
    final_mask: np.ndarray
    """[T, B, logits], after each decision. Zero-width unless the spec keeps it."""
    action: Action
    active: np.ndarray
    result: np.ndarray
    """[T, B], of `step_result_dtype`."""
    initial_state: np.ndarray
    world_state: np.ndarray
    final_world_state: np.ndarray
    """[T, B, S], before and after each decision; S is 0 where the back end gives no states."""
    following_observation: Observation
    """[B, ...]: what the next rollout starts with."""
    snapshot: np.ndarray
    """Uint8 [T, B, bytes], before each decision."""
    endings: dict[tuple[int, int], Ending]
    """By time and column, in order of time."""
    acting_seconds: float = 0.0
    """0 on a graph world, where acting is compiled into the environment's loop."""
    scores: Scores | None = None
    """Set by the graph back end, which saves a call by scoring its own rollout."""
    events: dict[tuple[int, int], TurnEvents] | None = None
    """By time and column, where several agents take turns."""


def side_by_side(rollouts: Sequence[Rollout]) -> Rollout:
    """Joins simultaneous rollouts of different environments into one."""
    if len(rollouts) == 1:
        return rollouts[0]
    offsets = np.cumsum([0, *(each.result.shape[1] for each in rollouts[:-1])]).tolist()

    def by_place(name: str) -> dict[tuple[int, int], Any]:
        return {
            (time, offset + column): value
            for offset, each in zip(offsets, rollouts, strict=True)
            for (time, column), value in (getattr(each, name) or {}).items()
        }

    without_time = ("initial_state", "following_observation")
    arrays = {
        name: concatenate([getattr(each, name) for each in rollouts], int(name not in without_time))
        for name in Rollout._fields[: Rollout._fields.index("endings")]
    }
    return Rollout(
        **arrays,
        endings=dict(sorted(by_place("endings").items())),
        events=by_place("events"),
        acting_seconds=sum(each.acting_seconds for each in rollouts) / len(rollouts),
    )
