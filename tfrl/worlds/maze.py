"""The key-and-door maze as a Gymnasium environment, with all three screens."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tfrl.worlds import maze_rules as rules
from tfrl.worlds.maze_rules import LAYOUT, Situation, Stage
from tfrl.worlds.tabular import AGENT, FLOOR, GOAL, WALL, Cell, TabularEnv

_TILE = 32
_KEY, _DOOR = "#f0a800", "#a3622b"


class KeyDoorMaze(TabularEnv):
    """Fetch the key, open the door and reach the goal."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(rules.tables(), render_mode)

    def picture(self) -> np.ndarray:
        return _picture(self._situation)

    def text(self) -> str:
        return _text(self._situation)

    def get_screen(self) -> dict[str, Any]:
        return {"RGB": self.picture(), "ASCII": self.text()}

    def get_observation_names(self) -> list[str]:
        cells = [f"in row {row}, column {column}" for row, column in rules.OPEN_CELLS]
        keys = [f"key in row {row}, column {column}" for row, column in rules.KEY_CELLS]
        return [*cells, *keys, "has the key", "door is open"]

    def get_heatmap_observations(self) -> list[list[np.ndarray | None]]:
        """What the agent would see in each cell that it can reach now; None for the others."""

        def at(cell: Cell) -> np.ndarray | None:
            there = self._situation._replace(agent=cell)
            is_open = there in rules.INDEX and rules.is_reachable(there) and cell != there.key
            is_open = is_open and cell != rules.GOAL
            return self.tables.observation[rules.INDEX[there]] if is_open else None

        return [[at((r, c)) for c in range(len(row))] for r, row in enumerate(LAYOUT)]

    @property
    def _situation(self) -> Situation:
        return rules.SITUATIONS[int(self.state[0])]


def _text(situation: Situation) -> str:
    symbols = {rules.DOOR: "/" if situation.stage is Stage.DOOR_OPEN else "D"}
    if situation.key:
        symbols[situation.key] = "K"
    symbols[situation.agent] = "@"
    return "\n".join(
        "".join(symbols.get((r, c), symbol.replace("k", ".")) for c, symbol in enumerate(row))
        for r, row in enumerate(LAYOUT)
    )


def _picture(situation: Situation) -> np.ndarray:
    scale = 2  # Drawn larger, then reduced, for smooth edges.
    tile = _TILE * scale
    image = Image.new("RGB", (len(LAYOUT[0]) * tile, len(LAYOUT) * tile), WALL)
    draw = ImageDraw.Draw(image)

    def box(cell: Cell, left: float, top: float, right: float, bottom: float) -> list[float]:
        row, column = cell
        return [x * tile for x in (column + left, row + top, column + right, row + bottom)]

    def key(cell: Cell) -> None:
        draw.ellipse(box(cell, 0.12, 0.32, 0.48, 0.68), outline=_KEY, width=tile // 10)
        draw.rectangle(box(cell, 0.45, 0.45, 0.88, 0.55), _KEY)
        draw.rectangle(box(cell, 0.64, 0.5, 0.71, 0.68), _KEY)
        draw.rectangle(box(cell, 0.81, 0.5, 0.88, 0.72), _KEY)

    for cell in rules.OPEN_CELLS:
        draw.rectangle(box(cell, 0, 0, 1, 1), FLOOR, "#e2ded3", scale)
    draw.rounded_rectangle(box(rules.GOAL, 0.12, 0.12, 0.88, 0.88), tile // 6, GOAL)
    if situation.stage is Stage.DOOR_OPEN:
        draw.rectangle(box(rules.DOOR, 0.1, 0, 0.9, 0.14), _DOOR)
    else:
        draw.rectangle(box(rules.DOOR, 0.1, 0, 0.9, 1), _DOOR)
        draw.ellipse(box(rules.DOOR, 0.4, 0.4, 0.6, 0.6), _KEY)
    draw.ellipse(box(situation.agent, 0.08, 0.08, 0.92, 0.92), AGENT)
    if situation.stage is not Stage.DOOR_OPEN:
        key(situation.key or situation.agent)
    return np.asarray(image.reduce(scale))
