"""Reward prediction: from three successive observations, the sign of the reward that follows."""

import keras
import tensorflow as tf

from tfrl.features.auxiliary.steps import AuxiliarySteps
from tfrl.networks.layers.encoders import LayerMaker, apply

_WIDTH, _FLOOR = 128, 0.01


class RewardPrediction(keras.layers.Layer):
    """A classifier on `draw_skewed`'s sequences, in which only the last decision has weight."""

    def __init__(self, make: LayerMaker) -> None:
        super().__init__(dtype=make.dtype)
        self.head = [make.dense(_WIDTH, "relu"), make.dense(3, None, gain=0.01)]

    def call(self, steps: AuxiliarySteps) -> tf.Tensor:
        # The first few rewards are soon memorised. If larger features could then lower the
        # loss, they would grow, under the policy's and the critic's heads too.
        encoded = steps.encoded[:-1]
        encoded *= tf.math.rsqrt(tf.reduce_mean(tf.square(encoded), -1, keepdims=True) + _FLOOR)
        logits = apply(self.head, tf.concat(tf.unstack(encoded), axis=1))
        sign = tf.cast(tf.sign(steps.reward[-1]), tf.int32)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(sign + 1, logits)
        return tf.broadcast_to(loss, steps.reward.shape)
