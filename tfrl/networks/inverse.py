"""The inverse model for curiosity priorities: it predicts the action between two observations."""

from __future__ import annotations

import numpy as np

from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.layers.encoders import Embedding, HeadInput, LayerMaker
from tfrl.spaces.actions import Action, ActionSpec, ContinuousHead
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf

_WIDTH = 64
_RANGE = 2.0
"""The width of a continuous action's range, in the network's units."""


class InverseModel:
    def __init__(self, actions: ActionSpec, inputs: dict[str, HeadInput], make: LayerMaker) -> None:
        self._actions = actions
        sizes = _WIDTH, _WIDTH, actions.logit_count + actions.number_count
        self.embedding = Embedding(inputs, sizes, make, views=2)
        heads = [each for each in actions.heads if isinstance(each, ContinuousHead)]
        bounds = [
            (np.array([h.low, h.high]) - h.centre) / np.maximum(h.radius, 1e-9) for h in heads
        ]
        self._low, self._high = np.hstack([np.empty((2, 0)), *bounds]).clip(-1e9, 1e9)

    def __call__(
        self, before: Observation, after: Observation, action: Action, active: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the loss and the curiosity, both [L, N]. The arguments are [L, N, ...]."""
        prediction = tf.reshape(self.embedding(before, after), (*active.shape[:2], -1))
        distribution = ActionDistribution(self._actions, prediction)
        # The environment saw the clipped action, so only that can be predicted.
        taken = tf.minimum(tf.maximum(action.numbers, self._low), self._high)
        errors = self._actions.split_policy(prediction)[1] - taken
        log_probs = distribution.choice_log_probs(action)
        weight = tf.cast(active, prediction.dtype)
        loss = tf.reduce_sum(tf.concat([-log_probs, tf.square(errors) / 2], -1) * weight, -1)
        return loss, curiosity(tf.exp(log_probs), errors, weight)


def curiosity(probabilities: tf.Tensor, errors: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """How badly the action was predicted: the mean of 1 - p(a) over choices and of min(1, error /
    range)^2 over numbers.

    probabilities [..., choices]; errors [..., numbers]; weight [..., choices + numbers].
    """
    parts = tf.concat([1 - probabilities, tf.square(tf.minimum(tf.abs(errors) / _RANGE, 1))], -1)
    return tf.math.divide_no_nan(tf.reduce_sum(parts * weight, -1), tf.reduce_sum(weight, -1))
