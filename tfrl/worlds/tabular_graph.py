"""The graph twins of the tabular worlds. Their state is an index into the tables."""

import gymnasium as gym
import tensorflow as tf

from tfrl.config.environment import MAZE, ROOMS
from tfrl.worlds.classic_control import Transition, Twin


class TabularTwin(Twin):
    def __init__(self) -> None:
        super().__init__()
        self._tables = gym.make(self.env_id).get_wrapper_attr("tables")

    def reset(self, noise: tf.Tensor) -> tf.Tensor:
        count = len(self._tables.starts)
        drawn = tf.minimum(tf.cast(noise * count, tf.int32), count - 1)
        return tf.cast(tf.gather(self._tables.starts, drawn), tf.float32)

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        move = tf.stack([_index(state), tf.cast(action, tf.int32)], axis=1)
        after = tf.gather_nd(self._tables.following, move)
        reward = tf.gather_nd(self._tables.reward, move)
        return tf.cast(after, tf.float32)[:, None], reward, tf.gather(self._tables.is_goal, after)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._tables.observation, _index(state))

    def get_statistics(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"success": tf.gather(self._tables.is_goal, _index(state))}


class MazeWorld(TabularTwin):
    env_id = MAZE


class RoomsWorld(TabularTwin):
    env_id = ROOMS


def _index(state: tf.Tensor) -> tf.Tensor:
    return tf.cast(state[:, 0], tf.int32)
