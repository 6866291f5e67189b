"""A user's graph world as a Gymnasium environment, for testing, checking and drawing."""

from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfrl.environment.graph_world import GraphWorld
from tfrl.environment.nesting import assemble, leaves, pick


class GraphWorldEnv(gym.Env):
    def __init__(self, world: GraphWorld) -> None:
        self.world = world
        self.observation_space = world.observation_space
        self.action_space = world.action_space
        self.graph_step_limit = world.max_episode_steps
        self.state = np.zeros(0, np.float32)
        for name in ("action_masks", "get_statistics"):
            if hasattr(world, name):
                setattr(self, name, lambda name=name: _first(getattr(world, name)(self._batch())))
        for name in ("get_screen", "get_heatmap_observations"):
            if hasattr(world, name):
                setattr(self, name, lambda name=name: getattr(world, name)(self.state))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        state = self.world.reset(self._noise())
        self.state = _first(state)
        return _first(self.world.observe(state)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        heads = (
            tf.constant(np.asarray(pick(action, path), leaf.dtype)[None])
            for path, leaf in leaves(self.action_space)
        )
        batched = assemble(self.action_space, heads)
        state, reward, terminated = self.world.step(self._batch(), batched, self._noise())
        self.state = _first(state)
        observation = _first(self.world.observe(state))
        return observation, float(_first(reward)), bool(_first(terminated)), False, {}

    def _batch(self) -> tf.Tensor:
        return tf.constant(self.state[None], tf.float32)

    def _noise(self) -> tf.Tensor:
        return tf.constant(self.np_random.random((1, self.world.noise_size), np.float32))


def _first(nested: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: np.asarray(tensor)[0], nested)
