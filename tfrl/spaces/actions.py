"""An action space as two flat vectors: categorical choices and continuous numbers.

The policy's output is flat too: [logits of every choice | means | log standard deviations].
"""

import copy
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tfrl.spaces.names import HeadNames
from tfrl.spaces.nesting import (
    CHOICES,
    LeafPath,
    assemble,
    bounds,
    leaves,
    option_counts,
    path_name,
)
from tfrl.spaces.observations import ObservationHead
from tfrl.system.errors import UserError

MASKED_LOGIT = -1e8
"""Finite, so that probability times log-probability stays 0 rather than NaN."""

_UNBOUNDED = 1e9
"""Spaces often write 'no bound' as their type's largest number."""


class Action(NamedTuple):
    """An action as the policy samples it: its discrete choices and its continuous numbers."""

    choices: Any
    """int32 [..., choice_count], zero-based."""
    numbers: Any
    """[..., number_count], as sampled: neither clipped nor rescaled."""


class PolicyForm(NamedTuple):
    """How an algorithm's policy output becomes an action."""

    is_squashed: bool = False
    """Numbers are tanh of the Gaussian's samples, as in SAC."""
    epsilon: float | None = None
    """If set, the logits are Q-values, and sampling is epsilon-greedy with this epsilon."""


@dataclass(frozen=True, eq=False)
class CategoricalHead:
    """A Discrete, MultiDiscrete or MultiBinary part of the action space."""

    name: str
    path: LeafPath
    space: Any
    columns: slice
    """Its columns in `Action.choices`."""
    logits: slice
    sizes: tuple[int, ...]
    start: np.ndarray

    def decode(self, action: Action, ops: Any) -> Any:
        return action.choices[:, self.columns] + self.start


@dataclass(frozen=True, eq=False)
class ContinuousHead:
    """A Box part of the action space. The policy's -1..1 maps to centre +- radius."""

    name: str
    path: LeafPath
    space: Any
    columns: slice
    """Its columns in `Action.numbers`."""
    centre: np.ndarray
    radius: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def is_bounded(self) -> bool:
        return bool(np.all((self.low > -_UNBOUNDED) & (self.high < _UNBOUNDED)))

    def decode(self, action: Action, ops: Any) -> Any:
        return self.scaled(action.numbers[:, self.columns], ops)

    def scaled(self, numbers: Any, ops: Any) -> Any:
        """The head's own numbers [B, entries] in the environment's units, within its bounds."""
        scaled = self.centre + self.radius * numbers
        if self.space.dtype.kind != "f":
            scaled = ops.round(scaled)
        return ops.minimum(ops.maximum(scaled, self.low), self.high)


class Pointer(NamedTuple):
    """A Discrete action with an option for each entity of a set."""

    action: CategoricalHead
    entities: ObservationHead
    is_named: bool
    """By --action_entities. Otherwise the options may mean anything, and none is masked."""


class ActionSpec:
    """Describes an action space as flat heads, and samples and decodes its actions in NumPy."""

    def __init__(self, space: spaces.Space, masks_force_bits: bool = True) -> None:
        """masks_force_bits: a mask with a number for each MultiBinary bit is in Gymnasium's form,
        where 0 and 1 force the bit and 2 leaves it free. Otherwise 1 means that it may be set.
        """
        self.space, self.masks_force_bits = space, masks_force_bits
        self.declared_space = space
        """The environment's own, where `space` has been opened to sets of any size."""
        self.pointers: tuple[Pointer, ...] = ()
        self.named_pointers: tuple[Pointer, ...] = ()
        self.naming_hint = ""
        """Suggests --action_entities, where an action may be an index into a set."""
        self.form = PolicyForm()
        self.heads: list[CategoricalHead | ContinuousHead] = []
        self.choice_sizes: tuple[int, ...] = ()
        self.number_count = 0
        for path, leaf in leaves(space):
            self._add(path, leaf)
        self.names = {h.name: HeadNames(h.name, math.prod(h.space.shape)) for h in self.heads}
        self.choice_count = len(self.choice_sizes)
        self.logit_count = sum(self.choice_sizes)
        self.component_count = self.choice_count + self.number_count
        if not self.component_count:
            raise UserError("The action space is empty. Give the agent a Discrete or a Box.")
        self.choice_offsets = np.cumsum((0, *self.choice_sizes))[:-1]
        # Choices of unequal size become rows of one table, so that one operation serves them all.
        options = np.arange(max(self.choice_sizes, default=0))
        self.is_option = options < np.array(self.choice_sizes, int)[:, None]
        self.option_logit = np.where(self.is_option, self.choice_offsets[:, None] + options, 0)
        self.is_ragged = not self.is_option.all()
        self._is_one_choice = self.component_count == self.choice_count == 1

    def with_form(self, form: PolicyForm) -> "ActionSpec":
        changed = copy.copy(self)
        changed.form = form
        return changed

    def with_free_bits(self) -> "ActionSpec":
        """With `masks_force_bits` off."""
        changed = copy.copy(self)
        changed.masks_force_bits = False
        return changed

    @property
    def has_q_values(self) -> bool:
        return self.form.epsilon is not None

    @functools.cached_property
    def bounded_numbers(self) -> np.ndarray:
        """The columns of `Action.numbers` whose heads have bounds, at -1 and 1."""
        heads = (h for h in self.heads if isinstance(h, ContinuousHead) and h.is_bounded)
        return np.array([i for h in heads for i in range(h.columns.start, h.columns.stop)], int)

    def _add(self, path: LeafPath, space: spaces.Space) -> None:
        name = path_name(path, "action")
        size = math.prod(space.shape or ())
        if isinstance(space, spaces.Box):
            columns = slice(self.number_count, self.number_count + size)
            self.heads.append(ContinuousHead(name, path, space, columns, *_scaling(space)))
            self.number_count += size
            return
        if not isinstance(space, CHOICES):
            raise UserError(
                f"The action '{name}' is a {type(space).__name__} space, which tfrl cannot sample. "
                "Use Discrete, MultiDiscrete, MultiBinary or Box."
            )
        sizes, start = tuple(option_counts(space)), bounds(space)[0].ravel()
        column, logit = len(self.choice_sizes), sum(self.choice_sizes)
        columns, logits = slice(column, column + size), slice(logit, logit + sum(sizes))
        self.heads.append(CategoricalHead(name, path, space, columns, logits, sizes, start))
        self.choice_sizes += sizes

    def split_policy(self, policy: Any) -> tuple[Any, Any, Any]:
        """Splits a policy into logits [..., logit_count], and means and log standard deviations
        [..., number_count].
        """
        means_end = self.logit_count + self.number_count
        return (
            policy[..., : self.logit_count],
            policy[..., self.logit_count : means_end],
            policy[..., means_end:],
        )

    def draw_noise(self, generator: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> Any:
        """Sampling noise [*shape, logits + numbers]: Gumbel for logits, normal for numbers."""
        if self.form.epsilon is not None:
            return self.epsilon_noise(generator, shape, dtype, self.form.epsilon)
        gumbel = generator.gumbel(size=(*shape, self.logit_count))
        normal = generator.standard_normal((*shape, self.number_count))
        return np.concatenate([gumbel, normal], axis=-1, dtype=dtype)

    def epsilon_noise(
        self, generator: np.random.Generator, shape: tuple[int, ...], dtype: Any, epsilon: Any
    ) -> np.ndarray:
        """Noise [*shape, logits] for Q-values: zeros, or with the chance epsilon a positive score
        for each option. The legal option with the highest score is then taken.
        """
        explores = generator.random((*shape, 1)) < epsilon
        return ((2 - generator.random((*shape, self.logit_count))) * explores).astype(dtype)

    def sample(self, policy: np.ndarray, noise: np.ndarray) -> Action:
        """Samples from policy [B, P] with `draw_noise`'s noise. Zeros give the greedy action.

        The noise may have one more column. Where that is 1, the noise itself is the action.
        """
        if self.form.epsilon is not None:
            policy = np.where((noise > 0) & (policy != MASKED_LOGIT), 0, policy)
        if self._is_one_choice and noise.shape == policy.shape:  # The common case, in fewer calls.
            return Action((policy + noise).argmax(1, keepdims=True).astype(np.int32), noise[:, :0])
        logits, numbers, log_stds = self.split_policy(policy)
        if self.number_count:
            end = self.logit_count + self.number_count
            own = noise[:, self.logit_count : end]
            numbers = numbers + np.exp(log_stds) * own
            if self.form.is_squashed:
                numbers = np.tanh(numbers)
            if noise.shape[1] > end:
                numbers = np.where(noise[:, end:], own, numbers)
        if not self.choice_count:
            return Action(np.empty((len(policy), 0), np.int32), numbers)
        scores = logits + noise[:, : self.logit_count]
        if self.is_ragged:
            scores = np.where(self.is_option, scores[:, self.option_logit], -np.inf)
        choices = scores.reshape(len(policy), *self.is_option.shape).argmax(-1)
        return Action(choices.astype(np.int32), numbers)

    @staticmethod
    def masked(policy: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Masks illegal options in policy [B, P], in place. mask: bool [B, logits] or [B, 0]."""
        policy[:, : mask.shape[1]][~mask] = MASKED_LOGIT
        return policy

    def random(self, mask: np.ndarray, generator: np.random.Generator) -> Any:
        """A random legal action, as the environment takes it. mask: bool [logits], or empty."""
        return self.decode(self._random_action(mask, generator))[0]

    def uniform(self, mask: np.ndarray, generator: np.random.Generator) -> Any:
        """As `random`, but bounded numbers are uniform, as Gymnasium samples them."""
        action = self._random_action(mask, generator)
        if len(bounded := self.bounded_numbers):
            action.numbers[0, bounded] = generator.uniform(-1, 1, len(bounded))
        return self.decode(action)[0]

    def _random_action(self, mask: np.ndarray, generator: np.random.Generator) -> Action:
        plain = self.with_form(PolicyForm())
        policy = self.masked(np.zeros((1, self.logit_count + 2 * self.number_count)), mask[None])
        return plain.sample(policy, plain.draw_noise(generator, (1,), np.float64))

    def encode(self, heads: list[np.ndarray]) -> Action:
        """The inverse of `decode_heads`, for values [B, ...] that their spaces hold."""
        count = len(heads[0])
        action = Action(
            np.zeros((count, self.choice_count), np.int32), np.zeros((count, self.number_count))
        )
        for head, values in zip(self.heads, heads, strict=True):
            flat = values.reshape(count, head.columns.stop - head.columns.start)
            if isinstance(head, CategoricalHead):
                action.choices[:, head.columns] = flat - head.start
            else:
                action.numbers[:, head.columns] = (flat - head.centre) / np.where(
                    head.radius, head.radius, 1
                )
        return action

    def in_reward_units(self, policy: np.ndarray, reward_scale: float) -> np.ndarray:
        """Policy [..., P] for display: Q-values lose the reward normaliser's scale."""
        if not self.has_q_values:
            return policy
        return np.where(policy == MASKED_LOGIT, policy, policy * float(reward_scale))

    def decode_heads(self, action: Action) -> list[np.ndarray]:
        """Converts B actions to an array [B, *shape] for each head, within its space and type."""
        if type(space := self.space) is spaces.Discrete and space.dtype == np.int64:
            return [action.choices[:, 0] + space.start]
        return [
            head.decode(action, np).astype(head.space.dtype).reshape(-1, *head.space.shape)
            for head in self.heads
        ]

    def decode(self, action: Action) -> list[Any]:
        """Converts B actions to a list of what each environment's `step` takes."""
        if not self.heads[0].path:
            return _rows(self.decode_heads(action)[0], self.heads[0])
        columns = [
            _rows(values, head)
            for head, values in zip(self.heads, self.decode_heads(action), strict=True)
        ]
        return [assemble(self.space, iter(row)) for row in zip(*columns, strict=True)]


def _rows(values: np.ndarray, head: CategoricalHead | ContinuousHead) -> list[Any]:
    if values.ndim == 1 and not isinstance(head.space, spaces.Discrete):
        return [np.array(value) for value in values]  # A scalar Box holds 0-d arrays.
    return list(values)


def _scaling(space: spaces.Box) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Centre, radius and bounds that map -1..1 onto each dimension's range."""
    low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
    has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
    finite_low, finite_high = np.where(has_low, low, 0), np.where(has_high, high, 0)
    bounded = has_low & has_high
    centre = (finite_low + finite_high) / np.where(bounded, 2, 1)
    # Half a unit more gives the ends of an integer range as much room as the rest.
    margin = 0.0 if np.issubdtype(space.dtype, np.floating) else 0.5
    radius = np.where(bounded, (finite_high - finite_low) / 2 + margin, 1)
    return centre, radius, low, high
