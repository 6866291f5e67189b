"""Recomputes stored steps' values, targets and off-policy corrections with the current network."""

from __future__ import annotations

import math

from optree import tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.normalization import return_moments
from tfrl.algorithms.learning.samples import (
    Correction,
    Samples,
    flattened,
    returns_of,
    sequences_of,
)
from tfrl.algorithms.ops.returns import limited_ratios
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Scores, Sequences, ValueEstimates
from tfrl.experience.replay.priorities import measured_size
from tfrl.networks.network import Network
from tfrl.system.lazy import tf

_MAX_CLEAN_RATIO = 4.0


def estimate_values(
    batch: ExperienceBatch, network: Network, config: LearningConfig
) -> ValueEstimates:
    """The values, targets and priorities with which fresh steps enter the store."""
    scales = network.reward_scales(first=return_moments(batch))
    returns = returns_of(batch, network, config, scales=scales)
    samples = sequences_of(batch, returns, bool(network.inverse))
    source = config.replay.replay_priority
    return estimates_of(samples, batch.reward[..., 0], network, source, scales[0])


def stored_rewards(stored: Sequences, intrinsic: tf.Tensor) -> tf.Tensor:
    """[L, N, rewards]: the extrinsic reward, and what is paid of intrinsic [L, N, 0 or 1]."""
    if not isinstance(stored.is_first_visit, tuple):
        intrinsic = tf.where(stored.is_first_visit, intrinsic, 0)
    return tf.concat([stored.reward[..., None], intrinsic], -1)


def reanalyze(
    stored: Sequences,
    scores: Scores,
    importance: tf.Tensor,
    network: Network,
    config: LearningConfig,
) -> tuple[Samples, Reanalysis]:
    """Turns the learned rows of replayed sequences into samples, and estimates to write back.

    scores: the stored trajectory's, under the current weights. importance [1, N].
    """
    reward = stored_rewards(stored, scores.intrinsic_reward)
    # PPO clips around the current policy. Around a stale mu, it would clip most samples.
    batch = ExperienceBatch(
        stored.trajectory, reward, (), scores.log_prob, scores.value, scores.final_value
    )
    log_ratio = tf.where(stored.trajectory.steps > 0, scores.log_prob - stored.log_prob, 0)
    ratio = tf.exp(tf.minimum(log_ratio, 0))
    max_log_ratio = math.log(_MAX_CLEAN_RATIO) if config.replay.replay_cleaning else math.inf
    is_stale = tf.abs(log_ratio) > max_log_ratio
    trace = limited_ratios(log_ratio, config.replay.replay_trace_limit)
    returns = returns_of(batch, network, config, trace, stored.is_cut)
    samples = sequences_of(batch, returns, bool(network.inverse))._replace(
        weight=stored.weight * tf.cast(~is_stale, network.dtype),
        correction=Correction(ratio, tf.broadcast_to(importance, ratio.shape)),
    )
    samples, reward, state, is_stale = tree_map(
        lambda rows: rows[config.window.learned], (samples, stored.reward, scores.state, is_stale)
    )
    source = config.replay.replay_priority
    estimates = estimates_of(samples, reward, network, source, network.reward_scale())
    return flattened(samples, network), Reanalysis(estimates, state, is_stale)


def estimates_of(
    samples: Samples, reward: tf.Tensor, network: Network, source: str, scale: tf.Tensor
) -> ValueEstimates:
    """The estimates for the store. reward [L, N] is not yet scaled. source: --replay_priority."""
    value, target = samples.value[..., 0], samples.target[..., 0]
    curiosity = inverse_model_outputs(samples, network)[1] if network.inverse else None
    size = measured_size(source, reward / scale, target - value, curiosity)
    return ValueEstimates(value * scale, target * scale, size)


def inverse_model_outputs(samples: Samples, network: Network) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss and the curiosity of each decision, [L, N]."""
    assert network.inverse is not None
    return network.inverse(
        samples.observation, samples.next_observation, samples.action, samples.active
    )
