"""The training ops, as functions of tensors. Agents compile them."""

import tensorflow as tf

from tfrl.algorithms import losses
from tfrl.algorithms.auxiliary import auxiliary_losses, share_of
from tfrl.algorithms.objective import loss_metrics, loss_of
from tfrl.algorithms.optimizers import Optimizers
from tfrl.algorithms.samples import Samples, next_observation_of, take
from tfrl.config.schema import TrainConfig, task_name
from tfrl.environment.goals import ACHIEVED, DESIRED
from tfrl.experience.batch import ExperienceBatch
from tfrl.experience.lessons import Lessons
from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.moments import Moments, merged, moments_of


class Learner:
    """`scheduled` is always what `schedules.scheduled_values` gives."""

    def __init__(self, config: TrainConfig, network: ActorCritic) -> None:
        self._config = config
        self._network = network
        self.optimizers = Optimizers(config, network)

    def metrics(self, is_replayed: bool) -> tuple[str, ...]:
        """What an update reports, in order: the last is a count, the others are means."""
        of_loss = loss_metrics(self._config, is_replayed)
        of_tasks = () if is_replayed else [f"{task_name(k)}_loss" for k in self._network.tasks]
        return (*of_loss, *of_tasks, "explained_variance", "gradient_norm", "skipped_steps")

    def update(
        self, samples: Samples, order: tf.Tensor, scheduled: tf.Tensor, lessons: Lessons
    ) -> tf.Tensor:
        """One gradient step for each row of order [steps, minibatch]. Returns the `metrics`."""
        step_count, is_replayed = order.shape[0], samples.importance is not None

        def step(index: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            own = share_of(lessons, index, step_count)
            gradients, figures = self._gradients(take(samples, order[index]), scheduled, own)
            stepped = self.optimizers.step(gradients, scheduled, is_replayed)
            return index + 1, sums + tf.concat([figures, stepped], 0)

        start = tf.zeros(len(self.metrics(is_replayed)) - 1, self._network.dtype)
        _, sums = tf.while_loop(lambda index, _: index < step_count, step, (tf.constant(0), start))
        means = sums / step_count
        return tf.concat([means[:-2], [_explained_variance(samples), means[-2], sums[-1]]], 0)

    def gradients(
        self, samples: Samples, scheduled: tf.Tensor, lessons: Lessons
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """One gradient from all samples, and the `metrics` without the two of the step."""
        gradients, figures = self._gradients(samples, scheduled, lessons)
        return gradients, tf.concat([figures, [_explained_variance(samples)]], 0)

    def batch_moments(self, batch: ExperienceBatch) -> tuple[Moments, ...]:
        """What the batch adds to each of the network's normalisers, in their order."""
        network, trajectory = self._network, batch.trajectory
        is_live = tf.reshape(trajectory.steps > 0, [-1])
        returns = tf.reshape(batch.return_so_far, (is_live.shape[0], -1))
        by_head = {
            name: head.batch_moments(trajectory.observation[name], is_live)
            for name, head in network.inputs.items()
            if head.moments is not None
        }
        if self._config.off_policy.hindsight and {ACHIEVED, DESIRED} <= by_head.keys():
            # Achieved goals stand in for desired ones, whose own moments might clip them all.
            by_head[ACHIEVED] = by_head[DESIRED] = merged(by_head[ACHIEVED], by_head[DESIRED])
        found = list(by_head.values())
        if network.return_moments is not None:
            found.append(moments_of(returns[:, :1], is_live))
        if novelty := network.novelty:
            seen = next_observation_of(trajectory)
            found += [head.batch_moments(seen[k], is_live) for k, head in novelty.inputs.items()]
            found.append(moments_of(returns[:, 1:], is_live))
        return tuple(found)

    def merge(self, moments: tuple[Moments, ...]) -> None:
        """Replayed data bring no moments: they were counted when they were fresh."""
        for running, new in zip(self._network.normalizers.values(), moments, strict=bool(moments)):
            running.merge(new)

    def _gradients(
        self, samples: Samples, scheduled: tf.Tensor, lessons: Lessons
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        clip_range, entropy_coefficient = tf.unstack(tf.cast(scheduled[1:3], self._network.dtype))
        with tf.GradientTape() as tape:
            loss, figures = loss_of(
                samples, self._network, self._config, clip_range, entropy_coefficient
            )
            if lessons:
                of_tasks = auxiliary_losses(lessons, self._network, self._config, training=True)
                loss += tf.reduce_sum(of_tasks * self._config.auxiliary.weights)
                figures = tf.concat([figures, of_tasks], 0)
        weights = [each.value for each in self.optimizers.weights]
        gradients = tape.gradient(loss, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return [tf.convert_to_tensor(each) for each in gradients], figures


def _explained_variance(samples: Samples) -> tf.Tensor:
    return losses.explained_variance(samples.value[..., 0], samples.target[..., 0], samples.weight)
