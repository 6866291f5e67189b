"""Tasks on sets and graphs, with their usual rules, for benchmarks/features/sets.py."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Tour(gym.Env):
    """Visit random cities in the unit square and return. It shows those that are left."""

    def __init__(self, cities: int = 20) -> None:
        self.count, point = cities, spaces.Box(0, 1, (2,))
        left = spaces.Sequence(point, stack=True)
        self.observation_space = spaces.Dict({"cities": left, "here": point, "home": point})
        self.action_space = spaces.Discrete(cities - 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        points = self.np_random.random((self.count, 2), np.float32)
        self.here, self.home, self.left = points[0], points[0], points[1:]
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        before, self.here = self.here, self.left[action]
        self.left = np.concatenate([self.left[:action], self.left[action + 1 :]])
        length, is_over = np.hypot(*(self.here - before)), not len(self.left)
        length += np.hypot(*(self.home - self.here)) if is_over else 0
        return self.observe(), -float(length), is_over, False, {}

    def observe(self) -> dict[str, np.ndarray]:
        return {"cities": self.left, "here": self.here, "home": self.home}


def nearest_neighbour(observation: Any, mask: Any, generator: Any) -> int:
    return int(np.square(observation["cities"] - observation["here"]).sum(1).argmin())


class NextHop(gym.Env):
    """Name the next node on a shortest path from a source to a target, for a reward of 1.

    The graph is a random tree plus half as many further edges as nodes. A node's two features
    mark the source and the target. The mask allows the source's neighbours.
    """

    def __init__(self, nodes: int = 10) -> None:
        self.count = nodes
        self.observation_space = spaces.Graph(spaces.Box(0, 1, (2,)), None)
        self.action_space = spaces.Discrete(nodes)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        count, draw = self.count, self.np_random
        order, joined = draw.permutation(count), np.zeros((count, count), bool)
        joined[order[1:], order[draw.integers(np.arange(1, count))]] = True
        joined[tuple(draw.integers(count, size=(2, count // 2)))] = True
        joined = (joined | joined.T) & ~np.eye(count, dtype=bool)
        source, target = draw.permutation(count)[:2]
        near = np.arange(count) == target
        while not (near & joined[source]).any():
            near = near | joined[near].any(0)
        self.neighbours, self.right = joined[source], near & joined[source]
        marks = np.zeros((count, 2), np.float32)
        marks[source, 0] = marks[target, 1] = 1
        self.graph = spaces.GraphInstance(marks, None, np.argwhere(np.triu(joined)))
        return self.graph, {}

    def action_masks(self) -> np.ndarray:
        return self.neighbours

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        return self.graph, float(self.right[action]), True, False, {}
