"""A user's graph world as a Gymnasium environment, for testing, checking and drawing."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.environment.graph_world import GraphWorld
from tfrl.environment.opening.raw_reward import Adapter
from tfrl.spaces.nesting import assemble, leaves, pick
from tfrl.system.errors import UserError


class GraphWorldEnv(Adapter):
    """Steps one copy of a graph world eagerly, behind Gymnasium's interface."""

    def __init__(self, world: GraphWorld) -> None:
        check_world(world)
        self.world, self.parts = world, [self, world]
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
        for name in ("get_observation_names", "get_action_names"):
            if hasattr(world, name):
                setattr(self, name, getattr(world, name))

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


def check_world(world: GraphWorld) -> None:
    """Traces the world once, so that what the compiled rollout cannot use gets a short error."""
    count = 3

    def expect(what: str, tensor: Any, shape: tuple[int, ...], dtype: Any = None) -> None:
        found = tf.convert_to_tensor(tensor)
        if not found.shape.is_compatible_with(shape) or found.dtype != (dtype or found.dtype):
            raise UserError(
                f"The graph world's {what} must be {dtype.name if dtype else 'of shape'} {shape} "
                f"for {count} environments, not {found.dtype.name} {found.shape}."
            )

    def play() -> None:
        noise = tf.zeros((count, world.noise_size))
        state = world.reset(noise)
        shape = (count, state.shape[-1])
        expect("first state", state, shape, tf.float32)
        heads = (
            tf.zeros((count, *(s.shape or ())), s.dtype) for _, s in leaves(world.action_space)
        )
        state, reward, terminated = world.step(state, assemble(world.action_space, heads), noise)
        expect("next state", state, shape, tf.float32)
        expect("reward", reward, (count,))
        expect("terminated", terminated, (count,), tf.bool)
        for path, leaf in leaves(world.observation_space):
            expect("observation", pick(world.observe(state), path), (count, *(leaf.shape or ())))

    try:
        tf.function(play, autograph=False).get_concrete_function()
    except tf.errors.OperatorNotAllowedInGraphError:
        raise UserError(
            "The graph world uses a tensor in a Python if, and, or, or loop. Use tf.where, & and |."
        ) from None
