"""The recurrent core: a Keras cell, unrolled through time with resets."""

import keras
import tensorflow as tf

from tfrl.networks.encoders import LayerMaker


class RecurrentCore:
    def __init__(self, kind: str, input_size: int, size: int, make: LayerMaker) -> None:
        cell_type = keras.layers.LSTMCell if kind == "lstm" else keras.layers.GRUCell
        self.cell = cell_type(
            size,
            kernel_initializer=make.orthogonal(),
            recurrent_initializer=make.orthogonal(),
            seed=make.seed(),
            dtype=make.dtype,
        )
        self.cell.build((None, input_size))
        self.size = size
        self.state_size = size * (2 if kind == "lstm" else 1)

    def unroll(
        self, features: tf.Tensor, state: tf.Tensor, restarts: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Outputs [T, B, size] and the state after each step, [T, B, state_size].

        features [T, B, F]; state [B, state_size]; restarts, bool [T, B], zeroes the state
        before a step.
        """
        keeps = tf.ones_like(features[..., :1])
        if restarts is not None:
            keeps = tf.cast(~restarts, features.dtype)[..., None]

        def step(previous: tf.Tensor, inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            parts = tf.split(previous * inputs[1], self.state_size // self.size, axis=1)
            return tf.concat(tf.nest.flatten(self.cell(inputs[0], parts)[1]), axis=1)

        if features.shape[0] == 1:
            states = step(state, (features[0], keeps[0]))[None]
        else:
            states = tf.scan(step, (features, keeps), state)
        return states[..., : self.size], states
