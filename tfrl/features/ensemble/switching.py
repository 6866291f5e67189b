"""The rules that pick an ensemble's next member. Arguments are [B, 1]; `ops` is NumPy or tf.

Members are numbered in the order of their action repeats, so "up" is towards the largest.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrl.features.ensemble.config import EnsembleConfig


class RewardWindow(NamedTuple):
    """Sums of the raw rewards since the rule was last applied."""

    decisions: Any
    first_half: Any
    second_half: Any
    size: Any
    """The sum of their absolute values, which is 0 only if there was no reward at all."""

    def after(self, reward: Any, interval: int, ops: Any) -> "RewardWindow":
        early = ops.where(self.decisions < interval / 2, reward, ops.zeros_like(reward))
        return RewardWindow(
            self.decisions + 1,
            self.first_half + early,
            self.second_half + (reward - early),
            self.size + ops.abs(reward),
        )


def snap(member: Any, window: RewardWindow, threshold: float, ops: Any) -> Any:
    """Moves one member up if there was no reward, and otherwise to the smallest repeat."""
    return ops.where(window.size > 0, ops.zeros_like(member), member + 1)


def depletion(member: Any, window: RewardWindow, threshold: float, ops: Any) -> Any:
    """Moves one member up if there was no reward or high rewards are falling, else one down."""
    mean = (window.first_half + window.second_half) / window.decisions
    runs_out = (window.first_half > 2 * window.second_half) & (mean > threshold)
    return ops.where((window.size <= 0) | runs_out, member + 1, member - 1)


RULES = {"snap": snap, "depletion": depletion}


@dataclass(frozen=True)
class Switching:
    """A `RepeatSwitching` that applies a rule at fixed intervals. Its state is a `RewardWindow`."""

    config: EnsembleConfig
    state_size = len(RewardWindow._fields)

    @property
    def repeats(self) -> tuple[int, ...]:
        return self.config.ensemble_repeats

    def step(self, member: Any, state: list[Any], reward: Any, ops: Any) -> list[Any]:
        config = self.config
        window = RewardWindow(*state).after(reward, config.ensemble_review_interval, ops)
        is_due = window.decisions >= config.ensemble_review_interval
        rule = RULES[config.ensemble_switching]
        wanted = rule(member, window, config.ensemble_depletion_threshold, ops)
        chosen = ops.minimum(ops.maximum(wanted, 0), len(self.repeats) - 1)
        kept = [ops.where(is_due, ops.zeros_like(each), each) for each in window]
        return [ops.where(is_due, chosen, member), *kept]
