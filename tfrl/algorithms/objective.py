"""From samples to the loss."""

import tensorflow as tf

from tfrl.algorithms import losses
from tfrl.algorithms.samples import Samples
from tfrl.config.schema import TrainConfig
from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.distribution import ActionDistribution

_LARGEST_LOG_RATIO = 10.0


def loss_metrics(config: TrainConfig, is_replayed: bool) -> tuple[str, ...]:
    optional = {
        "predictor_loss": config.novelty.intrinsic_reward and not is_replayed,
        "constraint_loss": config.replay.constraining_replay and is_replayed,
        "inverse_loss": config.replay.replay_priority == "curiosity" and is_replayed,
    }
    always = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_frequency")
    return (*always, *(name for name, is_on in optional.items() if is_on))


def loss_of(
    samples: Samples,
    network: ActorCritic,
    config: TrainConfig,
    clip_range: tf.Tensor,
    entropy_coefficient: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The scalar to minimise, and the means that `loss_metrics` names."""
    weight, correction = samples.weight, samples.correction
    names = loss_metrics(config, samples.importance is not None)
    policy, value, _ = network(
        samples.observation, samples.initial_state[0], samples.mask, samples.restarts, training=True
    )
    distribution = ActionDistribution(network.spec.actions, policy)
    log_prob = distribution.log_prob(samples.action, samples.active)
    log_ratio = log_prob - samples.log_prob
    if correction:  # In a Gaussian's far tail, where old actions lie, a ratio can overflow.
        log_ratio = tf.minimum(log_ratio, _LARGEST_LOG_RATIO)
    ratio, relevance = tf.exp(log_ratio), correction.ratio if correction else 1
    shares = [tf.ones((), weight.dtype)]
    if len(network.members) > 1:
        shares = [tf.cast(each, weight.dtype) for each in network.ownership(samples.observation)]
    if any(own := config.loss.ensemble_entropy_coefficients):  # The schedule follows their mean.
        entropy_coefficient *= sum(map(tf.multiply, shares, own)) * len(own) / sum(own)
    advantage = _advantage(samples, value, shares, config)
    terms = {
        "policy_loss": losses.ppo_policy_loss(ratio, advantage, clip_range)
        if config.loss.policy_loss == "ppo"
        else losses.vanilla_policy_loss(log_prob, advantage),
        "value_loss": _value_loss(samples, value, config),
        "entropy": distribution.entropy(samples.active),
        "kl": (ratio - 1 - log_ratio) * relevance,
        "clip_frequency": tf.cast(tf.abs(ratio - 1) > clip_range, ratio.dtype),
    }

    total = terms["policy_loss"] - entropy_coefficient * terms["entropy"]
    if samples.importance is None or config.replay.train_critic_when_replaying:
        total += config.loss.value_coefficient * terms["value_loss"]
    if "constraint_loss" in names:
        terms["constraint_loss"] = distribution.distance(samples.action, samples.active)
        total += terms["constraint_loss"]
    if network.inverse and "inverse_loss" in names:
        terms["inverse_loss"], _ = network.inverse(
            samples.observation, samples.next_observation, samples.action, samples.active
        )
        total += terms["inverse_loss"]
    total = terms["loss"] = total if samples.importance is None else total * samples.importance
    if network.novelty and "predictor_loss" in names:
        errors = network.novelty.error(samples.next_observation)
        terms["predictor_loss"] = tf.reshape(errors, weight.shape)
        total += terms["predictor_loss"]  # It shares no weight with the rest.

    figures = tf.stack([terms[name] for name in names])
    means = tf.reduce_sum(figures * weight, [1, 2]) / tf.maximum(tf.reduce_sum(weight), 1)
    return losses.weighted_mean(total, weight), means


def _advantage(
    samples: Samples, value: tf.Tensor, shares: list[tf.Tensor], config: TrainConfig
) -> tf.Tensor:
    """[L, N]; value [L, N, R]; shares: for each member, 1 where the sample is its own."""
    baseline = tf.stop_gradient(value) if config.loss.runtime_advantage else samples.value
    coefficients = [head.coefficient for head in config.value_heads]
    advantage = tf.reduce_sum((samples.outcome - baseline) * coefficients, -1)
    relevance = samples.correction.ratio if samples.correction else 1
    if config.loss.normalize_advantages:
        # Actions that the policy has given up would lower the mean, and so flatter all others.
        weight = samples.weight * relevance
        advantage = sum(own * losses.standardized(advantage, weight * own) for own in shares)
    return advantage * relevance


def _value_loss(samples: Samples, value: tf.Tensor, config: TrainConfig) -> tf.Tensor:
    """[L, N], from value [L, N, R]."""
    if config.loss.value_loss == "pvo":
        clip_range = config.loss.value_clip_range
        errors = losses.pvo_value_loss(value, samples.value, samples.target, clip_range)
    else:
        errors = losses.vanilla_value_loss(value, samples.target)
    return tf.reduce_sum(errors, -1)
