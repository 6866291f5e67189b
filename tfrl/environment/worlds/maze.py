"""The key-and-door maze as a Gymnasium environment, with all three screens."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from tfrl.environment.worlds import maze_rules as rules
from tfrl.environment.worlds.maze_rules import LAYOUT, Cell, Situation, Stage

_TILE = 32
_WALL, _FLOOR, _AGENT, _KEY, _DOOR, _GOAL = (
    "#2b3245", "#f1eee6", "#2f7de1", "#f0a800", "#a3622b", "#2fa866",
)  # fmt: skip


class KeyDoorMaze(gym.Env):
    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 6}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self._tables = rules.tables()
        self.observation_space = gym.spaces.Box(0, 1, self._tables.observation.shape[1:])
        self.action_space = gym.spaces.Discrete(len(rules.MOVES))
        self.state = np.array([self._tables.starts[0]])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        index = self.np_random.choice(self._tables.starts)
        self.state = np.array([index])
        return self._tables.observation[index].copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        tables, before = self._tables, int(self.state[0])
        index = tables.following[before, action]
        self.state = np.array([index])
        success = bool(tables.is_goal[index])
        reward = float(tables.reward[before, action])
        return tables.observation[index].copy(), reward, success, False, {"success": success}

    def render(self) -> Any:
        draw = {"rgb_array": _picture, "ansi": _text}.get(self.render_mode or "")
        return draw(self._situation) if draw else None

    def get_action_meanings(self) -> list[str]:
        return ["up", "right", "down", "left"]

    def get_screen(self) -> dict[str, Any]:
        return {"RGB": _picture(self._situation), "ASCII": _text(self._situation)}

    def get_heatmap_observations(self) -> list[list[np.ndarray | None]]:
        """What the agent would see in each cell that it can reach now; None for the others."""

        def at(cell: Cell) -> np.ndarray | None:
            there = self._situation._replace(agent=cell)
            is_open = there in rules.INDEX and rules.is_reachable(there) and cell != there.key
            is_open = is_open and cell != rules.GOAL
            return self._tables.observation[rules.INDEX[there]] if is_open else None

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
    image = Image.new("RGB", (len(LAYOUT[0]) * tile, len(LAYOUT) * tile), _WALL)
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
        draw.rectangle(box(cell, 0, 0, 1, 1), _FLOOR, "#e2ded3", scale)
    draw.rounded_rectangle(box(rules.GOAL, 0.12, 0.12, 0.88, 0.88), tile // 6, _GOAL)
    if situation.stage is Stage.DOOR_OPEN:
        draw.rectangle(box(rules.DOOR, 0.1, 0, 0.9, 0.14), _DOOR)
    else:
        draw.rectangle(box(rules.DOOR, 0.1, 0, 0.9, 1), _DOOR)
        draw.ellipse(box(rules.DOOR, 0.4, 0.4, 0.6, 0.6), _KEY)
    draw.ellipse(box(situation.agent, 0.08, 0.08, 0.92, 0.92), _AGENT)
    if situation.stage is not Stage.DOOR_OPEN:
        key(situation.key or situation.agent)
    return np.asarray(image.reduce(scale))
