"""An off-policy algorithm's minibatch. docs/extending.md lists the public fields.

Every row of a drawn sequence's `Window` begins one transition. So an algorithm sees the same
shapes with memory as without, and only the network is unrolled over the whole sequence.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

from optree import tree_map

from tfrl.algorithms.learning.minibatch import Excerpt, Minibatch, NetworkView, UpdateInputs
from tfrl.algorithms.learning.reanalysis import inverse_model_outputs, stored_rewards
from tfrl.algorithms.learning.samples import Correction, Samples
from tfrl.algorithms.ops.q_losses import final_mask_of, last_counted, n_step_terms, return_target
from tfrl.experience.batch import Sequences, ValueEstimates, Window
from tfrl.experience.replay.priorities import measured_size
from tfrl.networks.estimators.model import GraphView
from tfrl.spaces.actions import Action
from tfrl.spaces.context import MEMORY
from tfrl.system.lazy import tf

Choice = Callable[[Any, Any], Any]
"""Takes rows [K, B, ...] from what came before and after each of the N decisions, [N, B, ...]."""


class Draw(NamedTuple):
    """What one gradient step has drawn: S sequences, which hold B transitions."""

    sequences: Sequences
    importance: tf.Tensor
    """[1, S]"""
    noise: tf.Tensor
    """[rows, B, numbers]: standard normal."""

    @classmethod
    def noiseless(cls, sequences: Sequences, rows: int, window: Window) -> Draw:
        """With importance weights of 1, and that many rows of zeros as its noise."""
        numbers = sequences.trajectory.action.numbers
        shape = rows, window.length * numbers.shape[1], numbers.shape[2]
        return cls(sequences, tf.ones_like(sequences.reward[:1]), tf.zeros(shape, numbers.dtype))


class NStep(NamedTuple):
    """Up to N decisions as one. Its Q target is reward + discount * the value at `view`."""

    reward: tf.Tensor
    """[B]: the discounted sum."""
    discount: tf.Tensor
    """[B]: 0 after a true ending."""
    view: GraphView
    """What followed the last of the decisions."""


class TransitionMinibatch(Minibatch):
    """B replayed decisions, [1, B]. Each begins a sequence of N, for its n-step return.

    The old values and log-probabilities are the stored ones.
    """

    def __init__(self, draw: Draw, inputs: UpdateInputs, extras: Any = ()) -> None:
        self._draw, self._window = draw, inputs.config.window
        self.estimates: ValueEstimates | None = None
        """The algorithm may set these, which saves a call of its `value_estimates`."""
        self._wholes: dict[bool, NetworkView] = {}
        self.stored = stored = _shortened(tree_map(self._transitions, draw.sequences))
        trajectory, importance = stored.trajectory, self._transitions(draw.importance)
        self._decisions = Samples(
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
        super().__init__(tree_map(lambda values: values[:1], self._decisions), inputs, extras)
        self._excerpt = self._excerpt_of(lambda before, _: before[:1], inputs.is_training)

    @property
    def taken(self) -> Action:
        """The learning policy's own part of the actions: choices [B, C] and numbers [B, D]."""
        action, (choices, numbers, _) = self.samples.action, self._columns
        return Action(action.choices[0, :, choices], action.numbers[0, :, numbers])

    @property
    def active_choices(self) -> tf.Tensor:
        """Bool [B, C]: those of the `taken` choices that took effect."""
        active = self.samples.active[0, :, : self.samples.action.choices.shape[-1]]
        return active[:, self._columns[0]]

    @property
    def noise(self) -> tf.Tensor:
        """[rows, B, D]: standard normal, and decided by --seed."""
        return self._draw.noise[..., self._columns[1]]

    @property
    def reward_scale(self) -> tf.Tensor:
        return self.network.reward_scale()

    @cached_property
    def rewards(self) -> tf.Tensor:
        """The normalised rewards [N, B], with any intrinsic one."""
        return self._with_novelty(self.stored.reward[..., None])[..., 0]

    @cached_property
    def reward_components(self) -> tf.Tensor:
        """[N, B, components]: as `rewards`, for each entry of a reward vector."""
        components = self.stored.components
        is_scalar = isinstance(components, tuple)
        return self.rewards[..., None] if is_scalar else self._with_novelty(components)

    @cached_property
    def n_step(self) -> NStep:
        """Each sequence as one transition, so that a target network runs once and not N times."""
        trajectory = self.stored.trajectory
        reward, discount = n_step_terms(self.rewards, trajectory, self.inputs.config.returns.gamma)
        reached = self._at(lambda _, after: last_counted(after, trajectory))
        return NStep(reward, discount, reached.view)

    @cached_property
    def joint_view(self) -> GraphView:
        """The B rows of `view`, then those of `n_step.view`, for one batch normalisation."""

        def both(before: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
            return tf.concat([before[:1], last_counted(after, self.stored.trajectory)], 0)

        view = self._at(both, self.is_training).view
        if self._excerpt or self.inputs.member is not None:
            view.is_counted = tf.tile(self.weights[0] > 0, [2])
        return view

    @cached_property
    def next(self) -> NetworkView:
        """The network's outputs at the observation after each of the N decisions, [N, B]."""
        return self._at(lambda _, after: after)

    def return_targets(
        self, rewards: tf.Tensor, next_values: tf.Tensor, trace_decay: float = 1.0
    ) -> tf.Tensor:
        """The returns [B, O] of O objectives, without a gradient. The arguments are [N, B, O].

        A trace decay below 1 mixes in the shorter returns.
        """
        trajectory, gamma = self.stored.trajectory, self.inputs.config.returns.gamma
        return tf.stop_gradient(return_target(rewards, next_values, trajectory, gamma, trace_decay))

    def bootstrapped_returns(self, next_values: tf.Tensor) -> tf.Tensor:
        """The n-step return [1, B], without a gradient. next_values [N, B] are those of `next`."""
        if next_values.shape != (shape := self.stored.reward.shape):
            raise ValueError(
                f"bootstrapped_returns needs the shape {shape}, not {next_values.shape}."
            )
        return self.return_targets(self.rewards[..., None], next_values[..., None])[None, :, 0]

    @cached_property
    def returns(self) -> tf.Tensor:
        return self.bootstrapped_returns(self.next.values[..., 0])[..., None]

    @cached_property
    def advantages(self) -> tf.Tensor:
        return tf.stop_gradient(self.returns - self.values)[..., 0]

    def estimates_for(self, value: Any, target: Any, error: Any, reward: Any = None) -> Any:
        """The store's `ValueEstimates`, from Q, its target and the TD error, each [B].

        reward [B]: what --replay_priority=reward measures, if not the extrinsic reward.
        """
        network, scale = self.network, self.reward_scale
        reward = self.stored.reward[0] / scale if reward is None else reward
        curiosity = inverse_model_outputs(self.samples, network)[1][0] if network.inverse else None
        size = measured_size(self.inputs.config.replay.replay_priority, reward, error, curiosity)
        return ValueEstimates(value[None] * scale, target[None] * scale, size[None])

    def renewed(self, **changes: Any) -> Self:
        return type(self)(self._draw, self.inputs._replace(**changes), self.extras)

    @property
    def _columns(self) -> tuple[slice, ...]:
        """The learning policy's choices, numbers and logits. All, if it learns for every policy."""
        return self.network.model.columns_of(self._member) if self.networks else (slice(None),) * 3

    def _transitions(self, values: tf.Tensor) -> tf.Tensor:
        """From [L, S, ...] to [N, B, ...]. What a sequence has once, each transition gets."""
        length, before, after = self._window
        if length == 1 and not before:
            return values
        if values.shape[0] == 1:
            return tf.concat([values] * length, 1)
        rows = tf.stack([values[before + step :][:length] for step in range(after + 1)])
        return tf.reshape(rows, (after + 1, length * values.shape[1], *values.shape[2:]))

    def _with_novelty(self, extrinsic: tf.Tensor) -> tf.Tensor:
        """Normalises rewards [N, B, C], and shares any intrinsic reward out among the C."""
        network, drawn = self.network, self._draw.sequences
        rewards = extrinsic / self.reward_scale
        if not network.intrinsic:
            return rewards
        seen = drawn.trajectory.observation, drawn.trajectory.final_observation
        novelty = tf.reshape(network.intrinsic_reward(*seen), (*drawn.reward.shape, 1))
        paid = tf.stop_gradient(self._transitions(stored_rewards(drawn, novelty)[..., 1:]))
        own, intrinsic = self.inputs.config.reward_heads
        return rewards + paid * (intrinsic.coefficient / own.coefficient / extrinsic.shape[-1])

    def _at(self, choose: Choice, training: bool = False) -> NetworkView:
        decisions, trajectory = self._decisions, self.stored.trajectory
        samples = decisions._replace(
            observation=tree_map(choose, decisions.observation, decisions.next_observation),
            mask=choose(decisions.mask, final_mask_of(trajectory)),
        )
        excerpt, is_own = self._excerpt_of(choose, training), self._is_own
        return NetworkView(samples, self.network, training, self._member, excerpt, is_own=is_own)

    def _excerpt_of(self, choose: Choice, training: bool) -> Excerpt | None:
        if not self.network.state_size:
            return None
        # Only a user's layer minds the mode, so one pass otherwise serves both.
        training = training and bool(self.network.user_layers)
        if training not in self._wholes:
            samples, before = _whole(self._draw.sequences, self._decisions), self._window.before
            whole = NetworkView(samples, self.network, training, self._member, burn_in=before)
            self._wholes[training] = whole

        def pick(values: tf.Tensor) -> tf.Tensor:
            return choose(self._transitions(values[:-1]), self._transitions(values[1:]))

        return Excerpt(self._wholes[training], pick)


def _whole(drawn: Sequences, like: Samples) -> Samples:
    """What a network needs to run over sequences of L decisions, and their end: [L + 1, S, ...]."""
    trajectory, state = drawn.trajectory, drawn.trajectory.initial_state
    observation = {
        name: tf.concat([values, trajectory.final_observation[name][-1:]], 0)
        for name, values in trajectory.observation.items()
    }
    is_live, later = trajectory.steps > 0, final_mask_of(trajectory)
    # A row of padding follows a trajectory's last decision, whose final mask belongs there.
    mask = tf.where(is_live[..., None], trajectory.mask, tf.concat([later[:1], later[:-1]], 0))
    # Padding in the burn-in leaves the stored state as it is.
    memory = tf.broadcast_to(state, (is_live.shape[0] + 1, *state.shape[1:]))
    return like._replace(
        observation=observation | {MEMORY: memory},
        mask=tf.concat([mask, later[-1:]], 0),
        restarts=tf.concat([tf.zeros_like(is_live[:1]), ~is_live], 0),
        initial_state=state,
    )


def _shortened(stored: Sequences) -> Sequences:
    """Truncates each of the sequences [N, B] at its horizon, if it has one."""
    if isinstance(stored.horizon, tuple):
        return stored
    trajectory = stored.trajectory
    is_last = tf.equal(tf.range(1, stored.reward.shape[0] + 1)[:, None], stored.horizon)
    truncated = tf.where(is_last, ~trajectory.terminated, trajectory.truncated)
    return stored._replace(trajectory=trajectory._replace(truncated=truncated))
