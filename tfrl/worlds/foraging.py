"""The foraging world for Gymnasium: a wrap-around grid with food in distant clusters."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from tfrl.worlds import foraging_rules as rules
from tfrl.worlds.foraging_rules import SIDE, SIGHT

_TILE, _REACH, _TEXT_REACH = 7, 20, 7
_SYMBOLS, _ARROWS = np.array(list(".#ot$")), "^>v<"


class Foraging(gym.Env):
    """Food is worth 1. A prize is worth 10, and uses up a tool. Episodes end only by time."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 12}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Dict(
            moved=gym.spaces.MultiBinary(1),
            scent=gym.spaces.Box(0, 30, (3,)),
            view=gym.spaces.Box(0, 255, (2 * SIGHT + 1, 2 * SIGHT + 1, 3), np.uint8),
        )
        self.action_space = gym.spaces.Discrete(3)
        self.state = np.zeros(4 + rules.MEMORY)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        start, heading = self.np_random.integers([len(rules.starts()), 4]).reshape(2, 1, 1)
        self.state = rules.first_state(start, heading, np)[0]
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        (self.state,), (reward,) = rules.step(self._batch, np.reshape(action, (1, 1)), np)
        return self._observe(), float(reward), False, False, {}

    def render(self) -> Any:
        screen = {"rgb_array": "RGB", "ansi": "ASCII"}.get(self.render_mode or "")
        return self.get_screen()[screen] if screen else None

    def get_observation_names(self) -> dict[str, list[str]]:
        return {"scent": ["scent of food", "scent of tools", "scent of prizes"]}

    def get_action_meanings(self) -> list[str]:
        return ["forward", "left", "right"]

    def get_screen(self) -> dict[str, Any]:
        """The agent's surroundings, north up. The heatmap is the scent of what is left."""
        things = rules.things_at(np.arange(SIDE * SIDE)[None], self._batch[:, 4:], np)
        things, field = things.reshape(SIDE, SIDE), rules.field()
        scent_kernel = np.fft.rfft2(field.scent_kernel.reshape(SIDE, SIDE))
        scent = np.fft.irfft2(np.fft.rfft2(things >= rules.FOOD) * scent_kernel)
        text = _SYMBOLS[self._around(things, _TEXT_REACH)]
        text[_TEXT_REACH, _TEXT_REACH] = _ARROWS[self._batch[0, 1]]
        return {
            "RGB": self._picture(self._around(things, _REACH)),
            "ASCII": "\n".join(map(" ".join, text)),
            "HeatMap": self._around(scent, _REACH),
        }

    @property
    def _batch(self) -> np.ndarray:
        return np.asarray(self.state, np.int32)[None]

    def _observe(self) -> dict[str, np.ndarray]:
        seen: Any = self.observation_space
        return {k: v[0].astype(seen[k].dtype) for k, v in rules.observe(self._batch, np).items()}

    def _around(self, grid: np.ndarray, reach: int) -> np.ndarray:
        near = np.arange(-reach, reach + 1)
        return grid[np.ix_(*((each + near) % SIDE for each in divmod(self._batch[0, 0], SIDE)))]

    def _picture(self, things: np.ndarray) -> np.ndarray:
        pixels, is_seen = rules.COLOURS[things], np.abs(np.arange(-_REACH, _REACH + 1)) <= SIGHT
        pixels = np.where((is_seen[:, None] & is_seen)[..., None], pixels, pixels // 8 * 7)
        image = Image.fromarray(pixels.repeat(_TILE, 0).repeat(_TILE, 1))
        _, heading, has_tool = self._batch[0, :3]
        ahead = np.array(rules.HEADINGS[heading][::-1]) * _TILE * 0.8
        side, centre = ahead[::-1] * (0.8, -0.8), (_REACH + 0.5) * _TILE
        corners = centre + np.array([ahead, side - ahead * 0.7, -side - ahead * 0.7])
        colour = tuple(rules.AGENT_COLOURS[has_tool].tolist())
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), colour)
        return np.asarray(image)
