"""From an experience batch to samples with targets, and from samples to the loss."""

from typing import NamedTuple

import tensorflow as tf

from tfrl.algorithms import losses, returns
from tfrl.config.schema import LossConfig
from tfrl.environment.actions import Action
from tfrl.environment.observations import Observation
from tfrl.experience.batch import ExperienceBatch, Trajectory
from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.distribution import ActionDistribution

LOSS_METRICS = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_frequency")


class Samples(NamedTuple):
    """N sequences of L decisions, [L, N, ...]. Without memory, L is 1."""

    observation: Observation
    mask: tf.Tensor
    action: Action
    active: tf.Tensor
    restarts: tf.Tensor
    initial_state: tf.Tensor
    """[1, N, S]"""
    log_prob: tf.Tensor
    value: tf.Tensor
    target: tf.Tensor
    weight: tf.Tensor
    """0 for padding and reset-only rows, otherwise 1."""


def restarts_of(trajectory: Trajectory) -> tf.Tensor:
    """Bool [T, B]: the rows before which the recurrent state is zeroed."""
    ends = trajectory.terminated | trajectory.truncated | tf.equal(trajectory.steps, 0)
    return tf.concat([tf.zeros_like(ends[:1]), ends[:-1]], axis=0)


def samples_of(batch: ExperienceBatch, network: ActorCritic, config: LossConfig) -> Samples:
    trajectory = batch.trajectory
    elapsed = tf.cast(trajectory.steps, network.dtype)
    steps = returns.transitions(
        batch.reward / network.reward_scale(),
        tf.pow(tf.constant([config.gamma], network.dtype), elapsed[..., None]),
        batch.value,
        batch.final_value,
        trajectory.terminated[..., None],
        trajectory.truncated[..., None],
    )
    if config.n_step is None:
        target = returns.lambda_returns(steps, config.gae_lambda if config.use_GAE else 1.0)
    else:
        target = returns.n_step_returns(steps, config.n_step)
    samples = Samples(
        observation=trajectory.observation,
        mask=trajectory.mask,
        action=trajectory.action,
        active=trajectory.active,
        restarts=restarts_of(trajectory),
        initial_state=trajectory.initial_state,
        log_prob=batch.log_prob,
        value=batch.value,
        target=target,
        weight=tf.minimum(elapsed, 1),
    )
    if network.state_size:
        return samples
    count = elapsed.shape.num_elements()
    return tf.nest.map_structure(lambda x: tf.reshape(x, (1, count, *x.shape[2:])), samples)


def take(samples: Samples, indices: tf.Tensor) -> Samples:
    """The sequences at indices [M]. A negative index is padding, and gets no weight."""
    places = tf.maximum(indices, 0)

    def gather(values: tf.Tensor) -> tf.Tensor:
        if not values.shape.num_elements():
            return tf.zeros((values.shape[0], *indices.shape, *values.shape[2:]), values.dtype)
        return tf.gather(values, places, axis=1)

    taken = tf.nest.map_structure(gather, samples)
    return taken._replace(weight=taken.weight * tf.cast(indices >= 0, taken.weight.dtype))


def loss_of(
    samples: Samples,
    network: ActorCritic,
    config: LossConfig,
    clip_range: tf.Tensor,
    entropy_coefficient: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The scalar loss, and the figures that `LOSS_METRICS` names."""
    weight = samples.weight
    policy, value, _ = network(
        samples.observation, samples.initial_state[0], samples.mask, samples.restarts, training=True
    )
    distribution = ActionDistribution(network.spec.actions, policy)
    log_prob = distribution.log_prob(samples.action, samples.active)
    log_ratio = log_prob - samples.log_prob
    ratio = tf.exp(log_ratio)

    baseline = tf.stop_gradient(value) if config.runtime_advantage else samples.value
    advantage = tf.reduce_sum(samples.target - baseline, -1)
    if config.normalize_advantages:
        advantage = losses.standardized(advantage, weight)
    if config.policy_loss == "ppo":
        policy_losses = losses.ppo_policy_loss(ratio, advantage, clip_range)
    else:
        policy_losses = losses.vanilla_policy_loss(log_prob, advantage)
    if config.value_loss == "pvo":
        errors = losses.pvo_value_loss(
            value, samples.value, samples.target, config.value_clip_range
        )
    else:
        errors = losses.vanilla_value_loss(value, samples.target)

    value_losses = tf.reduce_sum(errors, -1)
    entropy = distribution.entropy(samples.active)
    total = policy_losses + config.value_coefficient * value_losses - entropy_coefficient * entropy
    kl = ratio - 1 - log_ratio
    is_clipped = tf.cast(tf.abs(ratio - 1) > clip_range, ratio.dtype)
    figures = tf.stack([total, policy_losses, value_losses, entropy, kl, is_clipped])
    means = tf.reduce_sum(figures * weight, [1, 2]) / tf.maximum(tf.reduce_sum(weight), 1)
    return losses.weighted_mean(total, weight), means
