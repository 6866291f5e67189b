"""Captures an environment's screens, within a limit on their number and size."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image

from tfrl.environment.opening.raw_reward import wrappers_of
from tfrl.environment.screens.minigrid_views import MiniGridViews
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.masks import find_hook
from tfrl.spaces.observations import Observation, stack_observations
from tfrl.system.errors import one_line
from tfrl.system.files import jsonable
from tfrl.system.watchdog import watched

LARGEST_SCREEN = (480, 320)
_LARGEST_LOGGED_ARRAY = 1000
_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*m")

# pygame keeps global state: two renderers must not draw at once, and closing one shuts it down
# for the others.
_render_lock = threading.RLock()
_rendered: list[gym.Env] = []
_waiting_to_close: list[gym.Env] = []


class MapCells(NamedTuple):
    """The observation that the agent would get at each open cell of a map, for a heatmap."""

    shape: tuple[int, int]
    positions: np.ndarray
    """[N, 2]: row and column. A cell with several observations shows their mean."""
    observations: Observation
    """[N, ...]"""
    agent_position: tuple[int, int] | None = None
    """If None, the agent is in the cell that has its observation."""


class Frame(NamedTuple):
    step: int
    """The frame shows the state before this decision."""
    rgb: np.ndarray | None = None
    text: str | None = None
    heatmap: np.ndarray | None = None
    cells: MapCells | None = None


@dataclass
class CapturedFrames:
    frames: list[Frame] = field(default_factory=list)
    infos: list[Any] = field(default_factory=list)
    problem: str | None = None
    """Why screens are missing, if they are."""
    is_past_live_capture: bool = False
    """Whether it has no screens because only other episodes were captured as they ran."""


class FrameCapture:
    """Captures one episode's frames, and drops every other one whenever they reach the limit."""

    def __init__(
        self, env: gym.Env, spec: EnvironmentSpec, max_frames: int, length: int = 0
    ) -> None:
        """length: the episode's decisions, if known."""
        self.captured = CapturedFrames()
        self._env = env
        self._observations = spec.observations
        self._max_frames = max_frames
        self._stride = frame_stride(length, max_frames)
        self._get_screen = find_hook(env, "get_screen")
        self._get_cells: Callable[[], MapCells] | None = None
        if hook := find_hook(env, "get_heatmap_observations"):
            self._get_cells = lambda: self._read_cells(hook())
        elif spec.maps_visits and MiniGridViews.suits(env):
            self._get_cells = functools.partial(self._minigrid_cells, MiniGridViews(env), {})
        self._renders = env.render_mode in ("rgb_array", "ansi")
        if self._get_screen is None and not self._renders:
            self.captured.problem = (
                "The environment has no renderer, so GIFs lack the screen. "
                "Give it an rgb_array render mode or a get_screen() method."
            )
        with _render_lock:
            if env not in _rendered:
                _rendered.append(env)

    def add_info(self, info: dict[str, Any]) -> None:
        self.captured.infos.append(
            {
                str(name): f"array of shape {value.shape}"
                if isinstance(value, np.ndarray) and value.size > _LARGEST_LOGGED_ARRAY
                else jsonable(value)
                for name, value in info.items()
            }
        )

    def add_frame(self, step: int, is_last: bool = False) -> None:
        frames = self.captured.frames
        if step % self._stride and not is_last:
            return
        if len(frames) >= self._max_frames - 1 and not is_last:
            self._stride *= 2
            frames[:] = [frame for frame in frames if frame.step % self._stride == 0]
            if step % self._stride or len(frames) >= self._max_frames - 1:
                return
        frames.append(self._screens(step)._replace(cells=self.cells()))

    def _screens(self, step: int) -> Frame:
        try:
            with _render_lock:
                if self._get_screen:
                    screens = self._get_screen()
                else:
                    shown: Any = self._env.render() if self._renders else None
                    screens = {"ASCII" if isinstance(shown, str) else "RGB": shown}
                rgb, text, heatmap = (screens.get(key) for key in ("RGB", "ASCII", "HeatMap"))
                return Frame(
                    step,
                    None if rgb is None else _shrunk_rgb(rgb),
                    None if text is None else _plain_text(text),
                    None if heatmap is None else _grid(heatmap),
                )
        except (Exception, SystemExit) as error:
            self._get_screen, self._renders = None, False
            self.captured.problem = rendering_failed(one_line(error))
            return Frame(step)

    def cells(self) -> MapCells | None:
        if self._get_cells is None:
            return None
        try:
            return self._get_cells()
        except (Exception, SystemExit) as error:
            self._get_cells = None
            self.captured.problem = f"get_heatmap_observations() is left out. {one_line(error)}"
            return None

    def _read_cells(self, grid: Any) -> MapCells:
        if isinstance(grid, Mapping):
            by_position = dict(grid)
        else:
            by_position = {(r, c): cell for r, row in enumerate(grid) for c, cell in enumerate(row)}
        height, width = np.max(list(by_position), axis=0) + 1
        above_hook = [
            wrapper
            for wrapper in wrappers_of(self._env)
            if isinstance(wrapper, gym.ObservationWrapper)
            and wrapper.env.has_wrapper_attr("get_heatmap_observations")
        ]
        seen = {}
        for position, cell in by_position.items():
            if cell is not None:
                for wrapper in reversed(above_hook):
                    cell = wrapper.observation(cell)
                seen[position] = self._observations.stack(self._observations.read(cell))
        observations = stack_observations(list(seen.values()))
        return MapCells((int(height), int(width)), np.array(list(seen)), observations)

    def _minigrid_cells(self, grid: MiniGridViews, known: dict[Any, MapCells]) -> MapCells:
        if (layout := grid.layout) not in known:
            positions, views = zip(*grid.views(), strict=True)
            read = [self._observations.stack(self._observations.read(each)) for each in views]
            known.clear()
            known[layout] = MapCells(grid.shape, np.array(positions), stack_observations(read))
        return known[layout]._replace(agent_position=grid.agent_position)


def frame_stride(length: int, max_frames: int) -> int:
    """Decisions between frames, leaving one frame for the final state."""
    return max(1, -(-length // (max_frames - 1)))


def rendering_failed(cause: str) -> str:
    return (
        f"Rendering failed, so GIFs lack the screen: {cause[:200].rstrip('.')}. "
        "Classic environments need `pip install pygame-ce`, and MuJoCo without a display needs "
        "`apt install libosmesa6`."
    )


def close_environment(env: gym.Env) -> None:
    """Closes it now or, if it was rendered, once all other rendered environments are done too."""
    with _render_lock:
        if env not in _rendered:
            _close(env)
            return
        _rendered.remove(env)
        _waiting_to_close.append(env)
        while _waiting_to_close and not _rendered:
            _close(_waiting_to_close.pop())


@watched()
def _close(env: gym.Env) -> None:
    # A failure to close must not hide the result, or the error, that led here.
    with contextlib.suppress(Exception):
        env.close()


def _shrunk_rgb(screen: Any) -> np.ndarray:
    pixels = np.asarray(screen)
    if pixels.dtype.kind in "fb" and pixels.max() <= 1:
        pixels = pixels * 255.0
    if pixels.dtype != np.uint8:
        pixels = np.clip(pixels, 0, 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGB")
    image.thumbnail(LARGEST_SCREEN, Image.Resampling.BOX)
    return np.array(image)


def _plain_text(screen: Any) -> str:
    text = screen if isinstance(screen, str) else "\n".join("".join(map(str, r)) for r in screen)
    return _TERMINAL_COLOURS.sub("", text).strip("\n")


def _grid(heatmap: Any) -> np.ndarray:
    grid = np.atleast_2d(np.array(heatmap, np.float32))
    if grid.ndim != 2:
        raise ValueError(f"the HeatMap screen must be a 2-D array of numbers, not {grid.shape}")
    return grid
