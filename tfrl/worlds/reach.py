"""A goal environment: a point must reach a small target, under a sparse reward."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from tfrl.system.errors import UserError
from tfrl.worlds import tabular

SPEED, TOLERANCE = 0.15, 0.05
_CELLS, _PIXELS = 21, 288
_COLOURS = (tabular.AGENT, "#2e9e5b")


class PointReach(gym.Env):
    """Each step away from the goal costs 1, or with `reward_per_axis` 0.5 for each axis.

    With two agents, observations, actions and rewards get a leading axis that counts them.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(
        self, reward_per_axis: bool = False, agent_count: int = 1, render_mode: str | None = None
    ) -> None:
        if agent_count not in (1, 2):
            raise UserError("PointReach-v0 takes an agent_count of 1 or 2.")
        self.render_mode, self.agent_count = render_mode, agent_count
        self._is_per_axis = reward_per_axis
        self.action_space = place = gym.spaces.Box(-1, 1, (2,) if agent_count == 1 else (2, 2))
        self.observation_space = gym.spaces.Dict(
            observation=place, achieved_goal=place, desired_goal=place
        )
        self._position = self._goal = np.zeros(place.shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        places = self.np_random.uniform(-0.9, 0.9, (2, *self._goal.shape))
        self._position, self._goal = places.astype(np.float32)
        return self._observe(self._position), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._position = np.clip(self._position + SPEED * np.clip(action, -1, 1), -1, 1)
        reward = self.compute_reward(self._position, self._goal, {})
        return self._observe(self._position), reward, False, False, {"is_success": not reward.any()}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> np.ndarray:
        is_off = np.abs(achieved_goal - desired_goal) > TOLERANCE
        return 0 - (0.5 * is_off if self._is_per_axis else 1.0 * is_off.any(-1))

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        size = 2 * _PIXELS  # Drawn larger, then reduced, for smooth edges.
        image = Image.new("RGB", (size, size), tabular.FLOOR)
        draw = ImageDraw.Draw(image)

        def box(point: np.ndarray, radius: float) -> list[float]:
            centre = point * (1, -1)
            return ((np.array([centre - radius, centre + radius]) + 1) * size / 2).ravel().tolist()

        pairs = zip(self._position.reshape(-1, 2), self._goal.reshape(-1, 2), strict=True)
        for colour, (position, goal) in zip(_COLOURS, pairs, strict=False):
            draw.rectangle(box(goal, TOLERANCE), outline=colour, width=4)
            draw.ellipse(box(position, 0.03), colour)
        return np.asarray(image.reduce(2))

    def get_observation_names(self) -> dict[str, list[str]]:
        keys = {"observation": "position", "achieved_goal": "reached", "desired_goal": "goal"}
        return {key: self._axes(what) for key, what in keys.items()}

    def get_action_names(self) -> list[str]:
        return self._axes("move")

    def get_heatmap_observations(self) -> list[list[dict[str, np.ndarray]]]:
        """Observations with the first agent at each cell. Its own cell keeps its exact position."""
        centres = (np.arange(_CELLS) + 0.5) * 2 / _CELLS - 1
        places = np.tile(self._position.ravel(), (_CELLS, _CELLS, 1))
        places[..., 0], places[..., 1] = centres, -centres[:, None]
        own = np.abs(places - self._position.ravel()).sum(-1).argmin()
        places[divmod(own, _CELLS)] = self._position.ravel()
        return [[self._observe(each.reshape(self._goal.shape)) for each in row] for row in places]

    def _axes(self, what: str) -> list[str]:
        agents = ["agent 1 ", "agent 2 "] if self.agent_count > 1 else [""]
        return [f"{agent}{what} {axis}" for agent in agents for axis in "xy"]

    def _observe(self, position: np.ndarray) -> dict[str, np.ndarray]:
        parts = {"observation": position, "achieved_goal": position, "desired_goal": self._goal}
        return {name: each.astype(np.float32) for name, each in parts.items()}
