"""Value replay: more regression for the critic, on old steps."""

import keras
import tensorflow as tf

from tfrl.auxiliary.steps import AuxiliarySteps


class ValueReplay(keras.layers.Layer):
    def call(self, steps: AuxiliarySteps) -> tf.Tensor:
        return tf.reduce_sum(tf.square(steps.value - steps.target), -1)
