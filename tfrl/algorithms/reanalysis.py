"""What the current networks make of stored steps: new values, targets and corrections."""

import math

import tensorflow as tf

from tfrl.algorithms import losses
from tfrl.algorithms.samples import (
    Correction,
    Samples,
    flattened,
    outcomes_of,
    sequences_of,
)
from tfrl.config.schema import TrainConfig
from tfrl.experience.batch import Appraisal, ExperienceBatch, Reanalysis, Scores, Sequences
from tfrl.networks.actor_critic import ActorCritic

_FURTHEST_CLEAN_RATIO = 4.0


def appraise(batch: ExperienceBatch, network: ActorCritic, config: TrainConfig) -> Appraisal:
    """Of fresh steps, as they are stored."""
    outcome = outcomes_of(batch, network, config)
    return _appraisal(sequences_of(batch, outcome, bool(network.inverse)), network)


def reanalyze(
    stored: Sequences,
    scores: Scores,
    importance: tf.Tensor,
    network: ActorCritic,
    config: TrainConfig,
) -> tuple[Samples, Reanalysis]:
    """scores: of the stored trajectory under the current weights; importance [1, N]."""
    reward = tf.concat([stored.reward[..., None], scores.novelty], -1)
    # PPO clips around the policy of now. Around a stale mu, it would silence most samples.
    batch = ExperienceBatch(
        stored.trajectory, reward, (), scores.log_prob, scores.value, scores.final_value
    )
    log_ratio = tf.where(stored.trajectory.steps > 0, scores.log_prob - stored.log_prob, 0)
    ratio = tf.exp(tf.minimum(log_ratio, 0))
    farthest = math.log(_FURTHEST_CLEAN_RATIO) if config.replay.replay_cleaning else math.inf
    is_stale = tf.abs(log_ratio) > farthest
    outcome = outcomes_of(batch, network, config, ratio, stored.is_cut)
    samples = sequences_of(batch, outcome, bool(network.inverse))._replace(
        weight=stored.weight * tf.cast(~is_stale, network.dtype),
        correction=Correction(ratio, tf.broadcast_to(importance, ratio.shape)),
    )
    reanalysis = Reanalysis(_appraisal(samples, network), scores.state, is_stale)
    return flattened(samples, network), reanalysis


def held_out_losses(samples: Samples, network: ActorCritic) -> dict[str, tf.Tensor]:
    """Scalars: the losses of the heads that learn from targets."""
    terms = {"value_loss": tf.reduce_sum(tf.square(samples.target - samples.value), -1)}
    if network.inverse:
        terms["inverse_loss"] = _inverse(samples, network)[0]
    return {name: losses.weighted_mean(each, samples.weight) for name, each in terms.items()}


def _appraisal(samples: Samples, network: ActorCritic) -> Appraisal:
    scale = network.reward_scale()
    curiosity = _inverse(samples, network)[1] if network.inverse else tf.zeros_like(samples.weight)
    return Appraisal(samples.value[..., 0] * scale, samples.target[..., 0] * scale, curiosity)


def _inverse(samples: Samples, network: ActorCritic) -> tuple[tf.Tensor, tf.Tensor]:
    assert network.inverse is not None
    return network.inverse(
        samples.observation, samples.next_observation, samples.action, samples.active
    )
