"""Turns an experience batch into training samples with return targets."""

from __future__ import annotations

from typing import NamedTuple

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.ops.returns import lambda_returns, n_step_returns, off_policy, transitions
from tfrl.experience.batch import ExperienceBatch, Scores, Trajectory
from tfrl.networks.network import Network
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf


class Correction(NamedTuple):
    """The off-policy correction for data from an older policy."""

    ratio: tf.Tensor
    """min(1, pi / mu), for the policy at the start of the update."""
    importance: tf.Tensor | tuple[()]
    """The importance weights of prioritised replay. Empty for fresh data from lagging weights."""


class Samples(NamedTuple):
    """Training samples: N sequences of L decisions, [L, N, ...]. Without recurrence, L is 1."""

    observation: Observation
    next_observation: Observation
    """Empty unless the novelty or inverse model needs it."""
    mask: tf.Tensor
    action: Action
    active: tf.Tensor
    restarts: tf.Tensor
    initial_state: tf.Tensor
    """[1, N, S]"""
    log_prob: tf.Tensor
    value: tf.Tensor
    returns: tf.Tensor
    """[L, N, R]: the value plus the advantage."""
    weight: tf.Tensor
    """0 for padding, reset-only and masked rows. Fresh rows otherwise weigh 1."""
    correction: Correction | tuple[()] = ()
    """Empty for the current policy's own data."""

    @property
    def importance(self) -> tf.Tensor | None:
        """The importance weights, or None unless the samples are replayed."""
        if not self.correction or isinstance(self.correction.importance, tuple):
            return None
        return self.correction.importance

    @property
    def target(self) -> tf.Tensor:
        """The critic's target, [L, N, R]: the returns, or V-trace's if there is a correction."""
        if not self.correction:
            return self.returns
        return self.value + self.correction.ratio[..., None] * (self.returns - self.value)


def ends_of(trajectory: Trajectory) -> tf.Tensor:
    """Bool [T, B]: the rows after which the recurrent state is zeroed."""
    return trajectory.terminated | trajectory.truncated | tf.equal(trajectory.steps, 0)


def restarts_of(trajectory: Trajectory) -> tf.Tensor:
    """Bool [T, B]: the rows before which the recurrent state is zeroed."""
    ends = ends_of(trajectory)
    return tf.concat([tf.zeros_like(ends[:1]), ends[:-1]], axis=0)


def next_observation_of(trajectory: Trajectory) -> Observation:
    """The observation after each decision, before any reset: [T, B, ...]."""
    ended = trajectory.terminated | trajectory.truncated
    following = {}
    for name, seen in trajectory.observation.items():
        if (final := trajectory.final_observation.get(name)) is None:
            continue  # An agent's memory, which only its own turns have.
        is_final = tf.reshape(ended, (*ended.shape, *[1] * (seen.shape.rank - 2)))
        following[name] = tf.where(is_final, final, tf.concat([seen[1:], final[-1:]], axis=0))
    return following


def returns_of(
    batch: ExperienceBatch,
    network: Network,
    config: LearningConfig,
    ratio: tf.Tensor | None = None,
    is_cut: tf.Tensor | None = None,
    scales: tf.Tensor | None = None,
) -> tf.Tensor:
    """The returns [T, B, R]: value plus advantage. Replay gives ratio and is_cut, both [T, B].

    scales [rewards] replace the network's own divisors of the rewards.
    """
    own, heads, trajectory = config.returns, config.value_heads, batch.trajectory
    reward = batch.reward / (network.reward_scales() if scales is None else scales)
    if len(heads) < reward.shape[-1]:  # The one head stays in the extrinsic reward's units.
        shares = [head.coefficient / heads[0].coefficient for head in config.reward_heads]
        reward = tf.reduce_sum(reward * shares, -1, keepdims=True)
    if own.episode_return:
        return reward  # Composite batches have put that return in its place.

    elapsed = tf.cast(trajectory.steps, network.dtype)[..., None]
    terminated, truncated = trajectory.terminated[..., None], trajectory.truncated[..., None]
    value, trace_decay = batch.value, own.gae_lambda if own.use_GAE else 1.0
    if config.has_non_episodic_head:
        is_episodic = tf.constant([head.is_episodic for head in heads])
        terminated &= is_episodic
        truncated &= is_episodic if is_cut is None else is_episodic | is_cut[..., None]
        # A return passes through a reset-only row as if it were not there.
        is_gap = tf.equal(elapsed, 0)
        value = tf.where(is_gap, tf.concat([value[1:], batch.final_value[-1:]], 0), value)
        trace_decay = trace_decay + (1 - trace_decay) * tf.cast(is_gap, network.dtype)
    discount = tf.pow(tf.constant([head.gamma for head in heads], network.dtype), elapsed)
    steps = transitions(reward, discount, value, batch.final_value, terminated, truncated)
    if ratio is not None:
        steps = off_policy(steps, ratio[..., None])
    if own.n_step is None:
        return lambda_returns(steps, trace_decay)
    return n_step_returns(steps, own.n_step)


def samples_of(batch: ExperienceBatch, network: Network, config: LearningConfig) -> Samples:
    """The samples of a fresh batch from the current policy."""
    returns = returns_of(batch, network, config)
    return flattened(sequences_of(batch, returns, bool(network.intrinsic)), network)


def lagging_samples(
    batch: ExperienceBatch, scores: Scores, network: Network, config: LearningConfig
) -> Samples:
    """The V-trace samples of a fresh batch from older weights. scores: from the current ones."""
    log_ratio = tf.where(batch.trajectory.steps > 0, scores.log_prob - batch.log_prob, 0)
    ratio = tf.exp(tf.minimum(log_ratio, 0))
    batch = batch._replace(
        log_prob=scores.log_prob, value=scores.value, final_value=scores.final_value
    )
    returns = returns_of(batch, network, config, ratio)
    samples = sequences_of(batch, returns, bool(network.intrinsic))
    return flattened(samples._replace(correction=Correction(ratio, ())), network)


def sequences_of(
    batch: ExperienceBatch, returns: tf.Tensor, with_next_observation: bool
) -> Samples:
    """Samples in the batch's own shape."""
    trajectory = batch.trajectory
    return Samples(
        observation=trajectory.observation,
        next_observation=next_observation_of(trajectory) if with_next_observation else {},
        mask=trajectory.mask,
        action=trajectory.action,
        active=trajectory.active,
        restarts=restarts_of(trajectory),
        initial_state=trajectory.initial_state,
        log_prob=batch.log_prob,
        value=batch.value,
        returns=returns,
        weight=tf.cast(trajectory.steps > 0, returns.dtype),
    )


def flattened(samples: Samples, network: Network) -> Samples:
    """Makes each decision its own sequence, [1, T * B, ...], unless the network is recurrent."""
    if network.state_size:
        return samples
    count = samples.weight.shape.num_elements()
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
