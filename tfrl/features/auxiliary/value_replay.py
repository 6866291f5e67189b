"""Value replay: more regression for the critic, on old steps."""

import keras
import tensorflow as tf

from tfrl.algorithms.ops.q_losses import huber
from tfrl.features.auxiliary.steps import AuxiliarySteps


class ValueReplay(keras.layers.Layer):
    def __init__(self, huber_delta: float) -> None:
        super().__init__()
        self._huber_delta = huber_delta

    def call(self, steps: AuxiliarySteps) -> tf.Tensor:
        """The squared error, summed over the value heads."""
        return 2 * tf.reduce_sum(huber(steps.value - steps.target, self._huber_delta), -1)
