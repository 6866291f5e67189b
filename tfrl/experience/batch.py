"""The experience batch: T decisions of B environments, time-major.

Fields hold NumPy arrays outside the graphs and tensors inside. R counts the value heads.
Returns and advantages are derived from a batch when it is used, and never stored.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from optree import tree_map

from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation

Nested = TypeVar("Nested")


class Trajectory(NamedTuple):
    """What the environments showed and the agent did, without rewards or network outputs."""

    observation: Observation
    """[T, B, ...]"""
    final_observation: Observation
    """[T, B, ...]: the true next observation, where a return ends and in the last row."""
    mask: Any
    """Bool [T, B, logits]: the legal options. Zero-width without masks."""
    action: Action
    active: Any
    """Bool [T, B, choices + numbers]: the parts of the action that took effect."""
    steps: Any
    """Int32 [T, B]: environment steps elapsed. 0 marks a row that only reset, and is ignored."""
    terminated: Any
    truncated: Any
    """Bool [T, B]; never both."""
    initial_state: Any
    """[1, B, S]: the recurrent state before the first row. Zero-width without memory."""
    following_observation: Observation
    """[1, B, ...]: what follows the last row and its reset. Only non-episodic returns need it."""
    final_mask: Any = ()
    """Bool [T, B, logits]: the mask after each decision. Empty but off-policy, with masks."""


class Scores(NamedTuple):
    """The network's outputs for a trajectory."""

    policy: Any
    """[T, B, P], laid out as `ActionSpec` says."""
    log_prob: Any
    value: Any
    final_value: Any
    reward_scale: Any
    """[rewards]: the normalisers' divisors. The first converts values to manipulated rewards."""
    intrinsic_reward: Any
    """[T, B, 1], not normalised, and as if every visit were a first one. Zero-width without."""
    state: Any
    """[T, B, S]: the recurrent state before each row. Zero-width unless steps are stored."""


class ExperienceBatch(NamedTuple):
    """A trajectory with its rewards, and the acting network's log-probabilities and values."""

    trajectory: Trajectory
    reward: Any
    """[T, B, rewards], not normalised: the manipulated reward, discounted over repeated steps,
    and the intrinsic reward if there is one."""
    return_so_far: Any
    """[T, B, rewards]: the discounted return up to here, which feeds the reward normalisers."""
    log_prob: Any
    """[T, B], under the behaviour policy."""
    value: Any
    """[T, B, R]"""
    final_value: Any
    """[T, B, R]: the value of `final_observation`, where truncated and in the last row."""
    moves: Any = ()
    """[1, B]: with several agents, the steps that were played. Not all have weight in it."""

    @property
    def step_count(self) -> int:
        """The environment steps behind a batch of NumPy arrays."""
        return int((self.moves if len(self.moves) else self.trajectory.steps).sum())


class Sequences(NamedTuple):
    """N replayed sequences of L decisions, [L, N, ...]. Padding rows take 0 steps."""

    trajectory: Trajectory
    reward: Any
    """[L, N]: the extrinsic reward."""
    log_prob: Any
    """[L, N], under the behaviour policy."""
    is_cut: Any
    """Bool: truncated only by the end of its composite batch, while the episode went on."""
    weight: Any
    """Corrects for steps that fewer sequences cover. Rows of weight 0 only serve the targets."""
    ids: Any
    """Int64: the steps' ids in the store; -1 past the end."""
    value: Any
    """The value estimate that was last written to the store."""
    mass: Any
    """[1, N]: the drawn step's priority^alpha. 0 marks a draw that ignored priorities."""
    components: Any = ()
    """[L, N, C], as in `StoredSteps`."""
    is_first_visit: Any = ()
    """Bool [L, N, 1], as in `StoredSteps`."""
    horizon: Any = ()
    """Int32 [1, N]: under --floating_n, the decisions after which an n-step return bootstraps."""

    @property
    def step_count(self) -> int:
        return int(self.trajectory.steps.sum())


class Window(NamedTuple):
    """The rows of a drawn sequence: those that are learned from, and margins on both sides."""

    length: int
    before: int = 0
    """The burn-in, over which a recurrent network catches up from its stored state."""
    after: int = 0
    """What only the returns of the learned rows need."""

    @property
    def size(self) -> int:
        return self.before + self.length + self.after

    @property
    def learned(self) -> slice:
        return slice(self.before, self.before + self.length)


class ValueEstimates(NamedTuple):
    """The current network's estimates for steps, [T, B], in units of the manipulated reward."""

    value: Any
    target: Any
    priority: Any
    """The size of what --replay_priority measures. Rewards and errors count in normalised units."""


class Reanalysis(NamedTuple):
    """New estimates and recurrent states, which a replayed update writes back to the store."""

    estimates: ValueEstimates
    state: Any = ()
    """[L, N, S], before each row. Empty where the stored states are to stay."""
    is_stale: Any = ()
    """Bool [L, N]: masked by --replay_cleaning."""


def reached_observations(trajectory: Trajectory) -> Observation:
    """The observation after each decision, before any reset: NumPy arrays [T, B, ...]."""
    is_final = trajectory.terminated | trajectory.truncated
    is_final[-1] = True

    def following(seen: np.ndarray, final: np.ndarray) -> np.ndarray:
        shifted = np.roll(seen, -1, axis=0)
        shifted[is_final] = final[is_final]
        return shifted

    seen = trajectory.observation
    return {
        name: following(seen[name], each) for name, each in trajectory.final_observation.items()
    }


def concatenate(nests: Sequence[Nested], axis: int) -> Nested:
    """Joins arrays that are nested alike in dicts and tuples."""
    return tree_map(lambda *parts: np.concatenate(parts, axis), *nests)
