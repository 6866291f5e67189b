"""The built-in auxiliary tasks. Importing them imports TensorFlow."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.algorithms.ops import returns
from tfrl.algorithms.ops.q_losses import huber
from tfrl.features.auxiliary.loss import AuxiliarySteps
from tfrl.networks.layers.encoders import HeadInput, LayerMaker, apply, channels_last
from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec

GAMMA = 0.9
_WIDTH = 128
_FLOOR = 0.01
_MAX_CELLS_ACROSS = 21
_STANDARDISED_RANGE = 10.0


class ValueReplay(keras.layers.Layer):
    """More regression for the critic, on old steps."""

    def __init__(self, huber_delta: float) -> None:
        super().__init__()
        self._huber_delta = huber_delta

    def call(self, steps: AuxiliarySteps) -> tf.Tensor:
        """The squared error, summed over the value heads."""
        return 2 * tf.reduce_sum(huber(steps.value - steps.target, self._huber_delta), -1)


class RewardPrediction(keras.layers.Layer):
    """From three successive observations, predicts the sign of the reward that follows.

    It learns from `draw_skewed`'s sequences, in which only the last decision has weight.
    """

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


class PixelControl(keras.layers.Layer):
    """Learns how much each action changes each cell of an image.

    It is a duelling Q head. Each choice of the action has its own values, and their losses add up.
    """

    def __init__(self, source: HeadInput, actions: ActionSpec, make: LayerMaker) -> None:
        super().__init__(dtype=make.dtype)
        image, self._range = source.plan.head, _input_range(source)
        height, width, channels = image.image_shape
        self._plan, self._sizes = source.plan, actions.choice_sizes
        self._newest = channels // (image.shape[0] if "s" in image.layout else 1)
        self._cell = -(-max(height, width) // _MAX_CELLS_ACROSS)
        self.grid = -(-height // self._cell), -(-width // self._cell)
        outputs = self.grid[0] * self.grid[1] * (1 + actions.logit_count)
        self.head = [make.dense(_WIDTH, "relu"), make.dense(outputs, None, gain=0.01)]

    def call(self, steps: AuxiliarySteps) -> tf.Tensor:
        change = self.changes(steps.observation[self._plan.head.name])
        legal, losses = tf.split(steps.legal, self._sizes, -1), []
        for index, values in enumerate(self.action_values(steps.features)):
            illegal = tf.constant(MASKED_LOGIT, values.dtype)
            best = tf.reduce_max(tf.where(legal[index][..., None], values, illegal), 2)
            target = control_targets(change, best[1:], steps.terminated, steps.truncated)
            taken = tf.one_hot(steps.choices[..., index], self._sizes[index], dtype=values.dtype)
            errors = tf.reduce_sum(values[:-1] * taken[..., None], 2) - tf.stop_gradient(target)
            losses.append(tf.reduce_mean(tf.square(errors), -1))
        return tf.add_n(losses)

    def changes(self, seen: tf.Tensor) -> tf.Tensor:
        """Each cell's change, [L, N, cells], from the preprocessed image [L + 1, N, ...]."""
        image, leading = self._plan.head, seen.shape[:2]
        if not self._plan.keeps_grid:
            seen = channels_last(seen, image)
        newest = tf.reshape(seen, (*leading, *image.image_shape))[..., -self._newest :]
        return cell_changes(newest, self._cell) / self._range

    def action_values(self, features: tf.Tensor) -> list[tf.Tensor]:
        """Q values [T, N, options, cells] for each choice, from features [T, N, F]."""
        flat = apply(self.head, tf.reshape(features, (-1, features.shape[-1])))
        outputs = tf.reshape(flat, (*features.shape[:2], 1 + sum(self._sizes), -1))
        value, *advantages = tf.split(outputs, [1, *self._sizes], 2)
        return [value + each - tf.reduce_mean(each, 2, keepdims=True) for each in advantages]

    def best_change_maps(self, features: tf.Tensor) -> np.ndarray:
        """Heatmaps [N, rows, columns] of the best action's Q value, from features [1, N, F]."""
        best = [np.max(each[0], 1) for each in self.action_values(features)]
        return np.mean(best, 0).reshape(-1, *self.grid)


def _input_range(source: HeadInput) -> float:
    """The input's range. Dividing by it scales any input like pixels, so one weight suits all."""
    if source.moments is not None:
        return _STANDARDISED_RANGE
    span = float(np.max(source.plan.head.high)) - float(np.min(source.plan.head.low))
    return span if 0 < span < 1e9 and not source.plan.is_pixels else 1.0


def cell_changes(images: tf.Tensor, cell: int) -> tf.Tensor:
    """The mean absolute change in each square: [L, N, cells], from [L + 1, N, H, W, C]."""
    change = tf.reduce_mean(tf.abs(images[1:] - images[:-1]), -1)
    flat = tf.reshape(tf.cast(change, tf.float32), (-1, *change.shape[2:], 1))
    pooled = tf.nn.avg_pool2d(flat, cell, cell, "SAME") if cell > 1 else flat
    return tf.cast(tf.reshape(pooled, (*change.shape[:2], -1)), images.dtype)


def control_targets(
    change: tf.Tensor, best_next: tf.Tensor, terminated: tf.Tensor, truncated: tf.Tensor
) -> tf.Tensor:
    """Bootstrapped returns [L, N, cells], shaped like the first two arguments. The ends: [L, N]."""
    gamma, ends = tf.constant(GAMMA, change.dtype), (terminated[..., None], truncated[..., None])
    steps = returns.transitions(change, gamma, tf.zeros_like(change), best_next, *ends)
    return returns.lambda_returns(steps, 1.0)
