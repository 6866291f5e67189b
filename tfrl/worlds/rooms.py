"""Nine rooms in a winding row, with one reward at the far end that random play does not find."""

import functools

import numpy as np
from PIL import Image, ImageDraw

from tfrl.worlds import tabular
from tfrl.worlds.tabular import MOVES, Cell, Tables, TabularEnv, cells_of

LAYOUT = (
    "###################",
    "#sss..#...........#",
    "#sss..#.....#.....#",
    "#sss..#.....#.....#",
    "#...........#.....#",
    "#################.#",
    "#...........#.....#",
    "#.....#.....#.....#",
    "#.....#.....#.....#",
    "#.....#...........#",
    "#.#################",
    "#.....#...........#",
    "#.....#.....#.....#",
    "#.....#.....#.....#",
    "#...........#....G#",
    "###################",
)
"""s marks the cells where an episode may start."""
_TILE = 18

CELLS = cells_of(LAYOUT, ".sG")
_INDEX = {cell: index for index, cell in enumerate(CELLS)}
(_GOAL,) = cells_of(LAYOUT, "G")


@functools.cache
def tables() -> Tables:
    """The rooms' tables. An observation is the agent's cell, one-hot."""
    moved = [[_INDEX.get((r + dr, c + dc), _INDEX[r, c]) for dr, dc in MOVES] for r, c in CELLS]
    following, is_goal = np.array(moved, np.int32), np.arange(len(CELLS)) == _INDEX[_GOAL]
    return Tables(
        following=following,
        reward=is_goal[following].astype(np.float32),
        is_goal=is_goal,
        observation=np.eye(len(CELLS), dtype=np.float32),
        starts=np.array([_INDEX[cell] for cell in cells_of(LAYOUT, "s")], np.int32),
    )


class Rooms(TabularEnv):
    metadata = TabularEnv.metadata | {"render_fps": 12}

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(tables(), render_mode)

    def picture(self) -> np.ndarray:
        tile = 2 * _TILE  # Drawn larger, then reduced, for smooth edges.
        image = Image.new("RGB", (len(LAYOUT[0]) * tile, len(LAYOUT) * tile), tabular.WALL)
        draw = ImageDraw.Draw(image)

        def box(cell: Cell, margin: int) -> list[int]:
            top, left = cell[0] * tile, cell[1] * tile
            return [left + margin, top + margin, left + tile - margin, top + tile - margin]

        for cell in CELLS:
            draw.rectangle(box(cell, 0), tabular.FLOOR)
        draw.rounded_rectangle(box(_GOAL, 4), 6, tabular.GOAL)
        draw.ellipse(box(CELLS[int(self.state[0])], 3), tabular.AGENT)
        return np.asarray(image.reduce(2))

    def text(self) -> str:
        rows = [list(row.replace("s", ".")) for row in LAYOUT]
        row, column = CELLS[int(self.state[0])]
        rows[row][column] = "@"
        return "\n".join(map("".join, rows))

    def get_observation_names(self) -> list[str]:
        return [f"in row {row}, column {column}" for row, column in CELLS]

    def get_heatmap_observations(self) -> list[list[np.ndarray | None]]:
        seen = self.tables.observation
        return [
            [seen[_INDEX[r, c]] if (r, c) in _INDEX else None for c in range(len(row))]
            for r, row in enumerate(LAYOUT)
        ]
