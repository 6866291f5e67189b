"""What the agent would see from each cell of a MiniGrid, whose own observations are too narrow to
show where novelty lies.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from tfrl.environment.opening.raw_reward import wrappers_of

Position = tuple[int, int]
"""Row and column."""

_HEADINGS = range(4)


class MiniGridViews:
    """Puts a MiniGrid's agent into each cell for a moment, and then back."""

    def __init__(self, env: gym.Env) -> None:
        self._world: Any = env.unwrapped
        self._wrappers = [w for w in wrappers_of(env) if isinstance(w, gym.ObservationWrapper)]

    @staticmethod
    def suits(env: gym.Env) -> bool:
        return any(kind.__name__ == "MiniGridEnv" for kind in type(env.unwrapped).__mro__)

    @property
    def shape(self) -> tuple[int, int]:
        return self._world.height, self._world.width

    @property
    def agent_position(self) -> Position:
        column, row = self._world.agent_pos
        return int(row), int(column)

    @property
    def layout(self) -> tuple[bytes, Any]:
        """All that the views depend on, so that they can be reused while it stays equal."""
        carried = self._world.carrying
        return self._world.grid.encode().tobytes(), carried and carried.encode()

    def views(self) -> list[tuple[Position, Any]]:
        """An observation for each of the four headings in each cell that walls do not cut off."""
        world, found = self._world, []
        pose = world.agent_pos, world.agent_dir
        try:
            for position, heading in itertools.product(list(self._open_cells()), _HEADINGS):
                world.agent_pos, world.agent_dir = position[::-1], heading
                observation = world.gen_obs()
                for wrapper in reversed(self._wrappers):
                    observation = wrapper.observation(observation)
                found.append((position, observation))
        finally:
            world.agent_pos, world.agent_dir = pose
        return found

    def _open_cells(self) -> Iterator[Position]:
        height, width = self.shape
        waiting, known = [self.agent_position], {self.agent_position}
        while waiting:
            here = waiting.pop()
            thing = self._world.grid.get(*here[::-1])
            if thing is None or thing.can_overlap():  # Not a key, or a door that is shut.
                yield here
            for down, right in ((1, 0), (-1, 0), (0, 1), (0, -1)):
                row, column = near = here[0] + down, here[1] + right
                if near not in known and 0 <= row < height and 0 <= column < width:
                    known.add(near)
                    thing = self._world.grid.get(column, row)
                    if thing is None or thing.type != "wall":
                        waiting.append(near)
