"""What algorithms and loss terms see of their data. docs/extending.md lists the public fields.

Tensors are time-major, [T, B, ...]: B sequences of T decisions. Without recurrence, T is 1.
Whatever needs the network is computed on first use, and once for all losses of a gradient step.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

from optree import tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.samples import Samples, take
from tfrl.algorithms.ops.losses import standardized, weighted_mean, weighted_variance
from tfrl.algorithms.ops.schedules import Scheduled
from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.estimators.model import GraphView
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
    member: int | None = None
    """With several policies, the one that learns. None is all at once."""
    is_training: bool = True
    """False where losses are only measured."""
    is_joint: bool = False
    """Whether a member's minibatch keeps the spaces of all policies, as loss terms need."""


class Excerpt(NamedTuple):
    """Some rows of longer sequences, over which a recurrent network is unrolled once."""

    whole: NetworkView
    pick: Callable[[tf.Tensor], tf.Tensor]
    """Takes those rows, [K, M, ...], from anything [L, B, ...] of the whole."""


class NetworkView:
    """The current network's outputs for some observations, each computed on first use."""

    def __init__(
        self,
        samples: Samples,
        network: Network,
        training: bool = False,
        member: int = 0,
        excerpt: Excerpt | None = None,
        burn_in: int = 0,
        is_own: bool = False,
    ) -> None:
        """member: the policy whose own networks `view` is for. is_own: observations, actions and
        policies are in that one's spaces, and not in the joint ones.
        """
        self.samples, self.network, self._training = samples, network, training
        self._member, self._excerpt, self._burn_in = member, excerpt, burn_in
        self._is_own = is_own

    def unroll(self, network: Network, training: bool = False) -> tuple[Outputs, ActorActivations]:
        """Runs this or another network, such as a frozen copy, on these observations."""
        if self._excerpt:
            return tree_map(self._excerpt.pick, self._excerpt.whole.unroll(network, training))
        samples, burn_in = self.samples, self._burn_in
        given = samples.initial_state[0], samples.mask, samples.restarts
        return network.unroll(samples.observation, *given, training=training, burn_in=burn_in)

    @cached_property
    def _unrolled(self) -> tuple[Outputs, ActorActivations]:
        if self._excerpt:
            return tree_map(self._excerpt.pick, self._excerpt.whole._unrolled)
        return self.unroll(self.network, self._training)

    @cached_property
    def view(self) -> GraphView:
        """These observations as the estimators of an algorithm's own networks take them."""
        samples, model, member = self.samples, self.network.model, self._member
        if self._excerpt:
            mask = samples.mask[..., model.columns_of(member)[2]]
            return self._excerpt.whole.view.excerpt(self._excerpt.pick, mask)
        prepared = self.network.prepare(samples.observation, self._training)._replace(
            state=samples.initial_state[0],
            mask=samples.mask,
            restarts=samples.restarts,
            burn_in=self._burn_in,
        )
        return model.members[member].view(model.inputs_of(member, prepared))

    @cached_property
    def observation(self) -> dict[str, tf.Tensor]:
        """[T, B, ...] by head: standardised, scaled or one-hot, as the encoders see it."""
        prepared = self.network.prepare(self.samples.observation)
        if self._is_own:
            prepared = prepared._replace(state=self.samples.initial_state[0])
            prepared = self.network.model.inputs_of(self._member, prepared)
        return tree_map(prepared.unflattened, prepared.heads)

    @property
    def features(self) -> tf.Tensor:
        """The input of the policy head, [T, B, F]."""
        return self._unrolled[1].features

    @cached_property
    def policy(self) -> ActionDistribution:
        """The current policy's distribution over actions, at each of [T, B] observations."""
        return self.distribution_of(self._unrolled[0].policy)

    def distribution_of(self, policy: tf.Tensor) -> ActionDistribution:
        """The distribution for a network's joint output [T, B, P] at these observations."""
        model, actions, active = self.network.model, self.network.spec.actions, self.samples.active
        if not self._is_own:
            return ActionDistribution(actions, policy, active)
        choices, numbers, logits = model.columns_of(self._member)
        parts = zip(actions.split_policy(policy), (logits, numbers, numbers), strict=True)
        count = actions.choice_count
        return ActionDistribution(
            model.members[self._member].parts.spec.actions,
            tf.concat([each[..., columns] for each, columns in parts], -1),
            tf.concat([active[..., :count][..., choices], active[..., count:][..., numbers]], -1),
        )

    @property
    def values(self) -> tf.Tensor:
        """The critic's values, [T, B, value heads], in the units of the normalised reward."""
        return self._unrolled[0].value


class Minibatch(NetworkView):
    """The data of a loss: observations, actions, returns, advantages and the network's outputs."""

    def __init__(self, samples: Samples, inputs: UpdateInputs, extras: Any = ()) -> None:
        """extras: arrays [L, N, ...] from features' samplers, by feature."""
        member, is_own = inputs.member or 0, inputs.member is not None and not inputs.is_joint
        super().__init__(samples, inputs.network, inputs.is_training, member, is_own=is_own)
        self.inputs, self.extras = inputs, extras

    @property
    def is_replayed(self) -> bool:
        return self.samples.importance is not None

    @property
    def trains_critic(self) -> bool:
        return not self.is_replayed or self.inputs.config.trains_critic_in_replay

    @property
    def is_training(self) -> bool:
        return self.inputs.is_training

    @property
    def networks(self) -> Any:
        """The algorithm's own `Networks`."""
        return self.network.model.members[self._member].networks

    @cached_property
    def weights(self) -> tf.Tensor:
        """[T, B]: 0 for padding, for masked decisions and for those of other policies."""
        weight, member = self.samples.weight, self.inputs.member
        return weight if member is None else weight * self.shares[member]

    @property
    def correction(self) -> tf.Tensor | None:
        """V-trace's min(1, pi / mu), [T, B]. None for the current policy's own data."""
        return self.samples.correction.ratio if self.samples.correction else None

    @property
    def progress(self) -> tf.Tensor:
        """The fraction of the run that is done, as a scalar. Extending the run never lowers it."""
        return self.scheduled("progress")

    @property
    def actions(self) -> Action:
        action = self.samples.action
        if not self._is_own:
            return action
        choices, numbers, _ = self.network.model.columns_of(self._member)
        return Action(action.choices[..., choices], action.numbers[..., numbers])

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
        return 1 if self.correction is None else self.correction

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
        samples, extras = take(self.samples, order[step]), share(self.extras, step, order.shape[0])
        return Minibatch(samples, self.inputs._replace(order=None), extras)

    def renewed(self, **changes: Any) -> Self:
        """The same data with no cached outputs, for use after the weights have changed.

        changes: to its `UpdateInputs`.
        """
        return type(self)(self.samples, self.inputs._replace(**changes), self.extras)

    def update_targets(self, rate: float | tf.Tensor) -> None:
        """Moves the target networks this share of the way to their originals."""
        for target, online in self.network.model.members[self._member].target_pairs:
            target.assign((1 - rate) * target + rate * online)


def share(extras: Any, step: tf.Tensor, step_count: int) -> Any:
    """One gradient step's share of the columns of arrays [L, N, ...]."""

    def own(values: tf.Tensor) -> tf.Tensor:
        width = values.shape[1] // step_count
        if not values.shape.num_elements():
            return values[:, :width]
        return tf.gather(values, step * width + tf.range(width), axis=1)

    return tree_map(own, extras)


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
