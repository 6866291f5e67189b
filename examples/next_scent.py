"""An auxiliary task of one's own: predict how the scent will change.

tfrl train --env_type=Foraging-v0 --auxiliary_tasks=examples/next_scent.py:NextScent
"""

import keras
import tensorflow as tf


class NextScent(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.guess = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dense(3)])

    def call(self, steps):
        """Returns a loss for each decision, [L, N]."""
        scent = steps.observation["scent"]  # [L + 1, N, 3]
        action = tf.one_hot(steps.choices[..., 0], 3, dtype=scent.dtype)
        known = tf.concat([steps.features[:-1], action], -1)
        guess = self.guess(tf.reshape(known, (-1, known.shape[-1])))
        change = scent[1:] - scent[:-1]
        return tf.reduce_mean(tf.square(tf.reshape(guess, change.shape) - change), -1)
