"""What algorithms and loss terms see of their data. docs/extending.md lists the public fields.

Tensors are time-major, [T, B, ...]: B sequences of T decisions. Without recurrence, T is 1.
Whatever needs the network is computed on first use, and once for all losses of a gradient step.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from optree import tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.samples import Correction, Samples, take
from tfrl.algorithms.ops.losses import standardized, weighted_mean, weighted_variance
from tfrl.algorithms.ops.q_losses import (
    NStepTransition,
    final_mask_of,
    n_step_transition,
    return_target,
)
from tfrl.algorithms.ops.schedules import Scheduled
from tfrl.experience.batch import Sequences, ValueEstimates
from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.model import Outputs
from tfrl.networks.network import ActorActivations, Network
from tfrl.spaces.actions import Action
from tfrl.system.lazy import keras, tf


class UpdateInputs(NamedTuple):
    """What all minibatches of one update share."""

    config: LearningConfig
    network: Network
    scheduled: Scheduled
    order: tf.Tensor | None = None
    """Int32 [gradient steps, size]: each step's sequences. None takes one step on them all."""
    advantage_stds: list[tf.Tensor] | None = None
    """For each policy, a scalar that divides its advantages. None uses each minibatch's own."""


class NetworkView:
    """The current network's outputs for some observations, each computed on first use."""

    def __init__(self, samples: Samples, network: Network, training: bool = False) -> None:
        self.samples, self.network, self._training = samples, network, training

    @cached_property
    def _unrolled(self) -> tuple[Outputs, ActorActivations]:
        samples = self.samples
        state, training = samples.initial_state[0], self._training
        return self.network.unroll(
            samples.observation, state, samples.mask, samples.restarts, training=training
        )

    @cached_property
    def observation(self) -> dict[str, tf.Tensor]:
        """[T, B, ...] by head: standardised, scaled or one-hot, as the encoders see it."""
        prepared = self.network.prepare(self.samples.observation)
        return tree_map(prepared.unflattened, prepared.heads)

    @property
    def features(self) -> tf.Tensor:
        """The input of the policy head, [T, B, F]."""
        return self._unrolled[1].features

    @cached_property
    def policy(self) -> ActionDistribution:
        """The current policy's distribution over actions, at each of [T, B] observations."""
        policy = self._unrolled[0].policy
        return ActionDistribution(self.network.spec.actions, policy, self.samples.active)

    @property
    def values(self) -> tf.Tensor:
        """The critic's values, [T, B, value heads], in the units of the normalised reward."""
        return self._unrolled[0].value


class Minibatch(NetworkView):
    """The data of a loss: observations, actions, returns, advantages and the network's outputs."""

    def __init__(self, samples: Samples, inputs: UpdateInputs, extras: Any = ()) -> None:
        """extras: arrays [L, N, ...] from features' update hooks, by feature."""
        super().__init__(samples, inputs.network, training=True)
        self.inputs, self.extras = inputs, extras

    @property
    def is_replayed(self) -> bool:
        return self.samples.importance is not None

    @property
    def trains_critic(self) -> bool:
        return not self.is_replayed or self.inputs.config.trains_critic_in_replay

    @property
    def weights(self) -> tf.Tensor:
        """[T, B]: 0 for padding and for masked decisions."""
        return self.samples.weight

    @property
    def progress(self) -> tf.Tensor:
        """The fraction of the run that is done, as a scalar. Extending the run never lowers it."""
        return self.scheduled("progress")

    @property
    def actions(self) -> Action:
        return self.samples.action

    @cached_property
    def log_prob(self) -> tf.Tensor:
        """The actions' log-probabilities under the current policy, [T, B]."""
        return self.policy.log_prob(self.actions)

    @property
    def old_log_prob(self) -> tf.Tensor:
        """The actions' log-probabilities under the policy before this update, [T, B]."""
        return self.samples.log_prob

    @property
    def values(self) -> tf.Tensor:
        return super().values if self.trains_critic else tf.stop_gradient(super().values)

    @property
    def old_values(self) -> tf.Tensor:
        """The critic's values before this update, [T, B, value heads]."""
        return self.samples.value

    @property
    def returns(self) -> tf.Tensor:
        """The critic's targets, [T, B, value heads]."""
        return self.samples.target

    @cached_property
    def advantages(self) -> tf.Tensor:
        """The advantages [T, B], summed over value heads and weighted by any V-trace ratio."""
        samples, config = self.samples, self.inputs.config
        is_current = config.returns.runtime_advantage
        baseline = tf.stop_gradient(self.values) if is_current else samples.value
        advantage, relevance = self.advantages_over(baseline), self._relevance
        if config.returns.normalize_advantages:
            stds = self.inputs.advantage_stds or [None] * len(self.shares)
            advantage = sum(
                own * standardized(advantage, weight, std)
                for own, weight, std in zip(self.shares, self.advantage_weights, stds, strict=True)
            )
        return advantage * relevance

    def advantages_over(self, baseline: tf.Tensor) -> tf.Tensor:
        """The advantages [T, B] as they are, from a baseline [T, B, value heads]."""
        coefficients = [head.coefficient for head in self.inputs.config.value_heads]
        return tf.reduce_sum((self.samples.returns - baseline) * coefficients, -1)

    @property
    def _relevance(self) -> tf.Tensor | int:
        return self.samples.correction.ratio if self.samples.correction else 1

    @property
    def advantage_weights(self) -> list[tf.Tensor]:
        """For each policy, the weights [T, B] in its advantages' mean and deviation."""
        # Actions that the policy no longer takes would lower the mean, and inflate the others.
        return [self.samples.weight * self._relevance * own for own in self.shares]

    @cached_property
    def shares(self) -> list[tf.Tensor]:
        """A mask [T, B] for each of several policies, 1 where it acted. Otherwise a single 1."""
        owned = self.network.model.ownership(self.samples.observation)
        return [tf.cast(each, self.network.dtype) for each in owned or [1]]

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """The scalar mean of values [T, B], without padding."""
        return weighted_mean(values, self.weights)

    def scheduled(self, name: str) -> tf.Tensor:
        """The current value of a schedule, such as one from `Component.schedules`."""
        return tf.cast(self.inputs.scheduled[name], self.network.dtype)

    def take(self, step: tf.Tensor) -> Minibatch:
        """The part that one of the update's gradient steps learns from."""
        order = self.inputs.order
        assert order is not None

        def share(values: tf.Tensor) -> tf.Tensor:
            width = values.shape[1] // order.shape[0]
            if not values.shape.num_elements():
                return values[:, :width]
            return tf.gather(values, step * width + tf.range(width), axis=1)

        inputs = self.inputs._replace(order=None)
        return Minibatch(take(self.samples, order[step]), inputs, tree_map(share, self.extras))

    def renewed(self) -> Minibatch:
        """The same data with no cached outputs, for use after the weights have changed."""
        return Minibatch(self.samples, self.inputs, self.extras)


class TransitionMinibatch(Minibatch):
    """An off-policy algorithm's minibatch of B replayed decisions, [1, B].

    Each begins a sequence of N, for its n-step return. The old values and log-probabilities are the
    stored ones.
    """

    def __init__(
        self, stored: Sequences, importance: tf.Tensor, noise: tf.Tensor, inputs: UpdateInputs
    ) -> None:
        """stored [N, B]; importance [1, B]; noise [rows, B, numbers]: standard normal."""
        self.stored, self.noise = stored, noise
        self.estimates: ValueEstimates | None = None
        """The algorithm may set these for the store's priorities, if they beat `values`."""
        trajectory = stored.trajectory
        self._sequences = Samples(
            observation=trajectory.observation,
            next_observation=trajectory.final_observation,
            mask=trajectory.mask,
            action=trajectory.action,
            active=trajectory.active,
            restarts=tf.zeros_like(trajectory.terminated),
            initial_state=trajectory.initial_state,
            log_prob=stored.log_prob,
            value=stored.value[..., None] / inputs.network.reward_scale(),
            returns=(),
            weight=stored.weight,
            correction=Correction(tf.ones_like(importance), importance),
        )
        super().__init__(tree_map(lambda values: values[:1], self._sequences), inputs)

    @classmethod
    def noiseless(cls, stored: Sequences, rows: int, inputs: UpdateInputs) -> TransitionMinibatch:
        """A minibatch with importance weights of 1, and that many rows of zeros as its noise."""
        numbers = stored.trajectory.action.numbers
        no_noise = tf.zeros((rows, *numbers.shape[1:]), numbers.dtype)
        return cls(stored, tf.ones_like(stored.reward[:1]), no_noise, inputs)

    @cached_property
    def n_step(self) -> NStepTransition:
        """Each sequence as one transition, so that a target network runs once and not N times."""
        reward = self.stored.reward / self.network.reward_scale()
        return n_step_transition(reward, self.stored.trajectory, self.inputs.config.returns.gamma)

    @cached_property
    def next(self) -> NetworkView:
        """The network's outputs at the observation after each of the N decisions, [N, B]."""
        trajectory = self.stored.trajectory
        later = self._sequences._replace(
            observation=trajectory.final_observation, mask=final_mask_of(trajectory)
        )
        return NetworkView(later, self.network)

    def bootstrapped_returns(self, next_values: tf.Tensor) -> tf.Tensor:
        """The n-step return [1, B], without a gradient. next_values [N, B] are those of `next`."""
        stored, gamma = self.stored, self.inputs.config.returns.gamma
        if next_values.shape != stored.reward.shape:
            raise ValueError(
                f"bootstrapped_returns needs the shape {stored.reward.shape}, "
                f"not {next_values.shape}."
            )
        reward = stored.reward[..., None] / self.network.reward_scale()
        target = return_target(reward, next_values[..., None], stored.trajectory, gamma, 1.0)
        return tf.stop_gradient(target)[None, :, 0]

    @cached_property
    def returns(self) -> tf.Tensor:
        return self.bootstrapped_returns(self.next.values[..., 0])[..., None]

    @cached_property
    def advantages(self) -> tf.Tensor:
        return tf.stop_gradient(self.returns - self.values)[..., 0]

    def renewed(self) -> TransitionMinibatch:
        return TransitionMinibatch(self.stored, self.samples.importance, self.noise, self.inputs)


class RunningAdvantageScale:
    """Each policy's deviation of advantages over the recent updates: --advantage_scale=running.

    Divided by its own deviation, a minibatch with a rare large reward would count no more than one
    without it, and the policy would follow the usual outcome rather than the mean.
    """

    DECAY = 0.95
    """For each update, so the deviation remembers about twenty."""

    def __init__(self, network: Network) -> None:
        shape = len(network.model.owners), 2
        self.sums = keras.Variable("zeros", shape, network.dtype, trainable=False)
        """For each policy: the decayed count of samples, and of their squared deviations."""

    def applied_to(self, batch: Minibatch) -> Minibatch:
        """Counts a big batch in, and returns it with the deviations that its parts divide by."""
        advantage, rows = batch.advantages_over(batch.old_values), []
        for weight in batch.advantage_weights:
            count = tf.reduce_sum(weight)
            rows.append(tf.stack([count, count * weighted_variance(advantage, weight)]))
        new = tf.pad(tf.stack(rows), [[0, self.sums.shape[0] - len(rows)], [0, 0]])
        # A batch that is not finite is skipped, and must not spoil the later ones.
        is_finite = tf.reduce_all(tf.math.is_finite(new))
        sums = tf.where(is_finite, self.DECAY * self.sums + new, self.sums)
        self.sums.assign(sums)
        stds = tf.unstack(tf.sqrt(tf.math.divide_no_nan(sums[:, 1], sums[:, 0])))[: len(rows)]
        return Minibatch(batch.samples, batch.inputs._replace(advantage_stds=stds), batch.extras)
