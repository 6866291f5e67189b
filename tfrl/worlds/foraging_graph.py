"""The foraging world's graph twin."""

import keras
import tensorflow as tf

from tfrl.config.environment import FORAGING
from tfrl.worlds import foraging_rules as rules
from tfrl.worlds.classic_control import Transition, Twin


class ForagingWorld(Twin):
    env_id = FORAGING
    noise_size = 2

    def reset(self, noise: tf.Tensor) -> tf.Tensor:
        counts = [len(rules.starts()), 4]
        drawn = tf.minimum(tf.cast(noise * counts, tf.int32), [each - 1 for each in counts])
        return tf.cast(rules.first_state(drawn[:, :1], drawn[:, 1:], keras.ops), tf.float32)

    def step(self, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor) -> Transition:
        choice = tf.cast(action, tf.int32)[:, None]
        after, reward = rules.step(tf.cast(state, tf.int32), choice, keras.ops)
        return tf.cast(after, tf.float32), reward, tf.zeros_like(reward, tf.bool)

    def observe(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return rules.observe(tf.cast(state, tf.int32), keras.ops)
