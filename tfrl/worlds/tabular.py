"""Small grid worlds as tables, which their Gymnasium and graph forms both read."""

import abc
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""Up, right, down, left."""
WALL, FLOOR, AGENT, GOAL = "#2b3245", "#f1eee6", "#2f7de1", "#2fa866"

Cell = tuple[int, int]


class Tables(NamedTuple):
    """A world's transitions, rewards and observations, indexed by state and then by action."""

    following: np.ndarray
    reward: np.ndarray
    is_goal: np.ndarray
    observation: np.ndarray
    starts: np.ndarray


def cells_of(layout: tuple[str, ...], symbols: str) -> list[Cell]:
    return [(r, c) for r, row in enumerate(layout) for c, s in enumerate(row) if s in symbols]


class TabularEnv(gym.Env, abc.ABC):
    """A Gymnasium environment that steps through `Tables`. Subclasses draw it."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 6}  # noqa: RUF012

    def __init__(self, tables: Tables, render_mode: str | None) -> None:
        self.render_mode = render_mode
        self.tables = tables
        self.observation_space = gym.spaces.Box(0, 1, tables.observation.shape[1:])
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.state = np.array([tables.starts[0]])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        index = self.np_random.choice(self.tables.starts)
        self.state = np.array([index])
        return self.tables.observation[index].copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        tables, before = self.tables, int(self.state[0])
        index = tables.following[before, action]
        self.state = np.array([index])
        success = bool(tables.is_goal[index])
        reward = float(tables.reward[before, action])
        return tables.observation[index].copy(), reward, success, False, {"success": success}

    def render(self) -> Any:
        draw = {"rgb_array": self.picture, "ansi": self.text}.get(self.render_mode or "")
        return draw() if draw else None

    def get_action_meanings(self) -> list[str]:
        return ["up", "right", "down", "left"]

    @abc.abstractmethod
    def picture(self) -> np.ndarray: ...

    @abc.abstractmethod
    def text(self) -> str: ...
