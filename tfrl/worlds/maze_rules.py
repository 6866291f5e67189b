"""The key-and-door maze as tables.

The agent starts left of the wall, the key lies at one of three places, and the door opens when
the agent walks into it with the key.
"""

import enum
import functools
import itertools
from typing import NamedTuple

import numpy as np

from tfrl.worlds.tabular import MOVES, Cell, Tables, cells_of

LAYOUT = (
    "#############",
    "#k..#...#..G#",
    "#...#...#.###",
    "#.......#...#",
    "###.##..###.#",
    "#.......D...#",
    "#.#..#..#.#.#",
    "#k#..#.k#...#",
    "#############",
)
STEP_LIMIT = 100
KEY_REWARD, DOOR_REWARD, GOAL_REWARD = 0.25, 0.25, 0.5

OPEN_CELLS, KEY_CELLS = cells_of(LAYOUT, ".kDG"), cells_of(LAYOUT, "k")
(DOOR,), (GOAL,) = cells_of(LAYOUT, "D"), cells_of(LAYOUT, "G")


class Stage(enum.IntEnum):
    SEEKING_KEY = 0
    CARRYING_KEY = 1
    DOOR_OPEN = 2


class Situation(NamedTuple):
    """The maze's whole state. `key` is None once it has been picked up."""

    agent: Cell
    key: Cell | None
    stage: Stage


_PHASES: list[tuple[Cell | None, Stage]] = [(key, Stage.SEEKING_KEY) for key in KEY_CELLS]
_PHASES += [(None, Stage.CARRYING_KEY), (None, Stage.DOOR_OPEN)]
SITUATIONS = [Situation(cell, *phase) for phase, cell in itertools.product(_PHASES, OPEN_CELLS)]
INDEX = {situation: index for index, situation in enumerate(SITUATIONS)}


def is_reachable(situation: Situation) -> bool:
    return situation.stage is Stage.DOOR_OPEN or situation.agent[1] < DOOR[1]


def _move(situation: Situation, move: Cell) -> tuple[Situation, float]:
    target = (situation.agent[0] + move[0], situation.agent[1] + move[1])
    if target not in OPEN_CELLS or (target == DOOR and situation.stage is Stage.SEEKING_KEY):
        return situation, 0.0
    if target == situation.key:
        return Situation(target, None, Stage.CARRYING_KEY), KEY_REWARD
    if target == DOOR and situation.stage is Stage.CARRYING_KEY:
        return Situation(target, None, Stage.DOOR_OPEN), DOOR_REWARD
    return situation._replace(agent=target), GOAL_REWARD if target == GOAL else 0.0


@functools.cache
def tables() -> Tables:
    """The maze's tables. An observation is the agent's cell, then the key's state, both one-hot."""
    results = [[_move(situation, move) for move in MOVES] for situation in SITUATIONS]
    phase, cell = np.divmod(np.arange(len(SITUATIONS)), len(OPEN_CELLS))
    starts = [
        index
        for index, each in enumerate(SITUATIONS)
        if each.stage is Stage.SEEKING_KEY and is_reachable(each) and each.agent not in KEY_CELLS
    ]
    return Tables(
        following=np.array([[INDEX[after] for after, _ in row] for row in results], np.int32),
        reward=np.array([[reward for _, reward in row] for row in results], np.float32),
        is_goal=np.array([each.agent == GOAL for each in SITUATIONS]),
        observation=np.hstack(
            [np.eye(len(OPEN_CELLS))[cell], np.eye(len(_PHASES))[phase]], dtype=np.float32
        ),
        starts=np.array(starts, np.int32),
    )
