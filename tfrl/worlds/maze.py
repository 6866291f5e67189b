"""The key-and-door maze, with all three screens.

The agent starts left of the wall, the key lies at one of three places, and the door opens when
the agent walks into it with the key.
"""

import enum
import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from tfrl.worlds import tabular
from tfrl.worlds.tabular import MOVES, Cell, Tables, TabularEnv, cells_of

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
KEY_REWARD, DOOR_REWARD, GOAL_REWARD = 0.25, 0.25, 0.5
_TILE = 32
_KEY_COLOUR, _DOOR_COLOUR = "#f0a800", "#a3622b"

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


class KeyDoorMaze(TabularEnv):
    """Fetch the key, open the door and reach the goal."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(tables(), render_mode)

    def picture(self) -> np.ndarray:
        situation = self._situation
        scale = 2  # Drawn larger, then reduced, for smooth edges.
        tile = _TILE * scale
        image = Image.new("RGB", (len(LAYOUT[0]) * tile, len(LAYOUT) * tile), tabular.WALL)
        draw = ImageDraw.Draw(image)

        def box(cell: Cell, left: float, top: float, right: float, bottom: float) -> list[float]:
            row, column = cell
            return [x * tile for x in (column + left, row + top, column + right, row + bottom)]

        def key(cell: Cell) -> None:
            draw.ellipse(box(cell, 0.12, 0.32, 0.48, 0.68), outline=_KEY_COLOUR, width=tile // 10)
            draw.rectangle(box(cell, 0.45, 0.45, 0.88, 0.55), _KEY_COLOUR)
            draw.rectangle(box(cell, 0.64, 0.5, 0.71, 0.68), _KEY_COLOUR)
            draw.rectangle(box(cell, 0.81, 0.5, 0.88, 0.72), _KEY_COLOUR)

        for cell in OPEN_CELLS:
            draw.rectangle(box(cell, 0, 0, 1, 1), tabular.FLOOR, "#e2ded3", scale)
        draw.rounded_rectangle(box(GOAL, 0.12, 0.12, 0.88, 0.88), tile // 6, tabular.GOAL)
        if situation.stage is Stage.DOOR_OPEN:
            draw.rectangle(box(DOOR, 0.1, 0, 0.9, 0.14), _DOOR_COLOUR)
        else:
            draw.rectangle(box(DOOR, 0.1, 0, 0.9, 1), _DOOR_COLOUR)
            draw.ellipse(box(DOOR, 0.4, 0.4, 0.6, 0.6), _KEY_COLOUR)
        draw.ellipse(box(situation.agent, 0.08, 0.08, 0.92, 0.92), tabular.AGENT)
        if situation.stage is not Stage.DOOR_OPEN:
            key(situation.key or situation.agent)
        return np.asarray(image.reduce(scale))

    def text(self) -> str:
        situation = self._situation
        symbols = {DOOR: "/" if situation.stage is Stage.DOOR_OPEN else "D"}
        if situation.key:
            symbols[situation.key] = "K"
        symbols[situation.agent] = "@"
        return "\n".join(
            "".join(symbols.get((r, c), symbol.replace("k", ".")) for c, symbol in enumerate(row))
            for r, row in enumerate(LAYOUT)
        )

    def get_screen(self) -> dict[str, Any]:
        return {"RGB": self.picture(), "ASCII": self.text()}

    def get_observation_names(self) -> list[str]:
        cells = [f"in row {row}, column {column}" for row, column in OPEN_CELLS]
        keys = [f"key in row {row}, column {column}" for row, column in KEY_CELLS]
        return [*cells, *keys, "has the key", "door is open"]

    def get_heatmap_observations(self) -> list[list[np.ndarray | None]]:
        """What the agent would see in each cell that it can reach now; None for the others."""

        def at(cell: Cell) -> np.ndarray | None:
            there = self._situation._replace(agent=cell)
            is_open = there in INDEX and is_reachable(there) and cell != there.key
            is_open = is_open and cell != GOAL
            return self.tables.observation[INDEX[there]] if is_open else None

        return [[at((r, c)) for c in range(len(row))] for r, row in enumerate(LAYOUT)]

    @property
    def _situation(self) -> Situation:
        return SITUATIONS[int(self.state[0])]
