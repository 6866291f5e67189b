"""The training ops, as functions of tensors. Agents compile them."""

import tensorflow as tf

from tfrl.algorithms import losses
from tfrl.algorithms.objective import LOSS_METRICS, Samples, loss_of, samples_of, take
from tfrl.algorithms.optimizers import Optimizers
from tfrl.config.schema import TrainConfig
from tfrl.experience.batch import ExperienceBatch
from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.moments import Moments, moments_of

METRICS = (*LOSS_METRICS, "explained_variance", "gradient_norm", "skipped_steps")
"""What an update reports, in order: the last is a count, the others are means."""


class Learner:
    """`scheduled` is always [3], in the order of `schedules.SCHEDULED`."""

    def __init__(self, config: TrainConfig, network: ActorCritic) -> None:
        self._config = config.loss
        self._network = network
        self.optimizers = Optimizers(config.optimizer, network)

    def update(self, batch: ExperienceBatch, order: tf.Tensor, scheduled: tf.Tensor) -> tf.Tensor:
        """One gradient step for each row of order [steps, minibatch]. Returns `METRICS`."""
        samples = samples_of(batch, self._network, self._config)
        step_count = order.shape[0]

        def step(index: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            gradients, figures = self._gradients(take(samples, order[index]), scheduled)
            stepped = self.optimizers.step(gradients, scheduled[0])
            return index + 1, sums + tf.concat([figures, stepped], 0)

        start = tf.zeros(len(LOSS_METRICS) + 2, self._network.dtype)
        _, sums = tf.while_loop(lambda index, _: index < step_count, step, (tf.constant(0), start))
        means = sums / step_count
        return tf.concat([means[:-2], [_explained_variance(samples), means[-2], sums[-1]]], 0)

    def gradients(
        self, batch: ExperienceBatch, scheduled: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """One gradient from the whole batch, and `METRICS` without the two of the step."""
        samples = samples_of(batch, self._network, self._config)
        gradients, figures = self._gradients(samples, scheduled)
        return gradients, tf.concat([figures, [_explained_variance(samples)]], 0)

    def batch_moments(self, batch: ExperienceBatch) -> tuple[Moments, ...]:
        """What the batch adds to each of the network's normalisers."""
        is_live = tf.reshape(batch.trajectory.steps > 0, [-1])
        found = []
        for name, head in self._network.inputs.items():
            if head.moments is not None:
                rows = tf.reshape(batch.trajectory.observation[name], (-1, *head.plan.head.shape))
                values = tf.reshape(head.unnormalized(rows), (-1, head.shape[-1]))
                cells = values.shape[0] // is_live.shape[0]
                found.append(moments_of(values, tf.repeat(is_live, cells)))
        if self._network.return_moments is not None:
            found.append(moments_of(tf.reshape(batch.return_so_far, (-1, 1)), is_live))
        return tuple(found)

    def merge(self, moments: tuple[Moments, ...]) -> None:
        for running, new in zip(self._network.normalizers.values(), moments, strict=True):
            running.merge(new)

    def _gradients(
        self, samples: Samples, scheduled: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        clip_range, entropy_coefficient = tf.unstack(tf.cast(scheduled[1:], self._network.dtype))
        with tf.GradientTape() as tape:
            loss, figures = loss_of(
                samples, self._network, self._config, clip_range, entropy_coefficient
            )
        weights = [each.value for each in self.optimizers.weights]
        gradients = tape.gradient(loss, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return [tf.convert_to_tensor(each) for each in gradients], figures


def _explained_variance(samples: Samples) -> tf.Tensor:
    return losses.explained_variance(samples.value[..., 0], samples.target[..., 0], samples.weight)
