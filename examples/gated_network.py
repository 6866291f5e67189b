"""A Keras layer in place of the built-in encoders.

tfrl train --env_type=CartPole-v1 --network_configuration=examples/gated_network.py:Gated
"""

import keras


class Gated(keras.layers.Layer):
    """Takes [batch, inputs], already normalised, and returns [batch, features]."""

    def __init__(self):
        super().__init__()
        self.content = keras.layers.Dense(64, "tanh")
        self.gate = keras.layers.Dense(64, "sigmoid")

    def call(self, inputs):
        return self.content(inputs) * self.gate(inputs)
