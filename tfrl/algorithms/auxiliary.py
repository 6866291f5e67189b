"""From lessons to the auxiliary tasks' losses."""

import tensorflow as tf

from tfrl.algorithms import losses
from tfrl.algorithms.samples import outcomes_of
from tfrl.auxiliary.steps import AuxiliarySteps
from tfrl.config.schema import TrainConfig
from tfrl.experience.arrays import map_arrays
from tfrl.experience.batch import ExperienceBatch
from tfrl.experience.lessons import Lesson, Lessons, kind_of
from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.distribution import ActionDistribution


def auxiliary_losses(
    lessons: Lessons, network: ActorCritic, config: TrainConfig, training: bool
) -> tf.Tensor:
    """[tasks], unweighted; 0 for a task with nothing to learn from."""
    steps = {kind: steps_of(each, network, config, training) for kind, each in lessons.items()}
    return tf.stack(
        [
            losses.weighted_mean(
                task(steps[kind_of(name)], training=training), lessons[kind_of(name)].stored.weight
            )
            for name, task in network.tasks.items()
        ]
    )


def share_of(lessons: Lessons, index: tf.Tensor, step_count: int) -> Lessons:
    """What one of an update's gradient steps learns from."""

    def share(values: tf.Tensor) -> tf.Tensor:
        width = values.shape[1] // step_count
        if not values.shape.num_elements():
            return values[:, :width]
        return tf.gather(values, index * width + tf.range(width), axis=1)

    return map_arrays(share, lessons)


def steps_of(
    lesson: Lesson, network: ActorCritic, config: TrainConfig, training: bool
) -> AuxiliarySteps:
    observation, stored = lesson
    trajectory, actions = stored.trajectory, network.spec.actions
    is_live = trajectory.steps > 0
    legal = tf.ones((is_live.shape[0] + 1, is_live.shape[1], actions.logit_count), tf.bool)
    if network.spec.mask_size:
        legal = tf.concat([trajectory.mask | ~is_live[..., None], legal[:1]], 0)
    # The row after an episode's end is its last observation, and only the next is a new start.
    restarts = tf.concat([tf.zeros_like(is_live[:1]), ~is_live], 0)
    (policy, value, _), trunk = network.unroll(
        observation, trajectory.initial_state[0], legal, restarts, training=training
    )

    reward = stored.reward[..., None]
    if network.novelty:
        errors = network.novelty.error({name: each[1:] for name, each in observation.items()})
        novelty = tf.reshape(errors, reward.shape) * tf.cast(is_live[..., None], reward.dtype)
        reward = tf.concat([reward, novelty], -1)
    log_prob = ActionDistribution(actions, policy[:-1]).log_prob(
        trajectory.action, trajectory.active
    )
    ratio = tf.exp(tf.where(is_live, tf.minimum(log_prob - stored.log_prob, 0), 0))
    batch = ExperienceBatch(trajectory, reward, (), log_prob, value[:-1], value[1:])
    outcome = outcomes_of(batch, network, config, ratio, stored.is_cut)
    target = value[:-1] + ratio[..., None] * (outcome - value[:-1])
    return AuxiliarySteps(
        *trunk,
        legal,
        *trajectory.action,
        stored.reward,
        trajectory.terminated,
        trajectory.truncated,
        value[:-1],
        tf.stop_gradient(target),
    )
