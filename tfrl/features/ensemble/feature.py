"""Adds the ensemble to an agent: its switching rule, its model and its members' entropy bonus."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Feature, HookContext, Metrics, UpdateHook
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.loss_term import EntropyBonus, LossTerm
from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import ExperienceBatch
from tfrl.features.ensemble.config import EnsembleConfig
from tfrl.features.ensemble.model import EnsembleModel
from tfrl.networks.model import NetworkParts, PolicyModel
from tfrl.spaces.context import CONTEXT
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


class RewardWindow(NamedTuple):
    """Sums of the raw rewards since the rule was last applied."""

    decisions: Any
    first_half: Any
    second_half: Any
    size: Any
    """The sum of their absolute values, which is 0 only if there was no reward at all."""

    def after(self, reward: Any, interval: int, ops: Any) -> RewardWindow:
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
    """A `RepeatSwitching` that applies a rule at fixed intervals. Its state is a `RewardWindow`.

    A rule's arguments are [B, 1], and `ops` is NumPy or TensorFlow. Members are numbered in the
    order of their action repeats, so "up" is towards the largest.
    """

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


class MemberEntropyBonus(EntropyBonus):
    """An entropy bonus with a coefficient for each member. The schedule and log use their mean."""

    def __init__(self, coefficients: tuple[float, ...]) -> None:
        self._coefficients = coefficients

    def _starting_coefficient(self) -> float:
        return sum(self._coefficients) / len(self._coefficients)

    def _coefficient(self, minibatch: Minibatch) -> tf.Tensor:
        own, mean = self._coefficients, super()._coefficient(minibatch)
        if not any(own):
            return mean
        return mean * (sum(map(tf.multiply, minibatch.shares, own)) * len(own) / sum(own))


class MemberShares(UpdateHook):
    """Logs the share of each batch's decisions that each member made."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec

    def metrics(self, batch: ExperienceBatch) -> Metrics:
        trajectory = batch.trajectory
        member = self._spec.context.member(trajectory.observation[CONTEXT])[trajectory.steps > 0]
        return {
            f"repeat_{repeat}_share": float((member == index).mean())
            for index, repeat in enumerate(self._spec.config.repeats)
        }


class Ensemble(Feature):
    own: EnsembleConfig
    switch = "ensemble_repeats"

    def environment(self, config: EnvironmentConfig) -> EnvironmentConfig:
        return dataclasses.replace(config, switching=Switching(self.own))

    def check_flags(self, config: LearningConfig) -> None:
        own = self.own
        repeats, coefficients = own.ensemble_repeats, own.ensemble_entropy_coefficients
        if not repeats:
            if own.share_with_parent or own.share_with_siblings or coefficients:
                raise UserError(
                    "--share_with_* and --ensemble_entropy_coefficients need an ensemble. "
                    "Add --ensemble_repeats=2,4,6."
                )
            return
        if len(repeats) < 2 or list(repeats) != sorted(set(repeats)):
            raise UserError("--ensemble_repeats takes two or more rising numbers, such as 2,4,6.")
        if coefficients and len(coefficients) != len(repeats):
            raise UserError(
                f"--ensemble_entropy_coefficients needs {len(repeats)}, one for each repeat."
            )
        if both := set(own.share_with_parent) & set(own.share_with_siblings):
            raise UserError(f"Share the {min(both)} either with the parent or with the siblings.")
        if own.share_with_siblings and len(repeats) < 3:
            raise UserError("--share_with_siblings needs two members besides the parent.")
        is_shared = "core" in own.share_with_parent + own.share_with_siblings
        if is_shared and not config.network.network_has_internal_state:
            raise UserError("There is no core to share. Add --network_has_internal_state.")

    def make_model(self, parts: NetworkParts) -> PolicyModel:
        return EnsembleModel(self.own, parts)

    def loss_terms(self, terms: list[LossTerm], config: LearningConfig) -> list[LossTerm]:
        if not (own := self.own.ensemble_entropy_coefficients):
            return terms
        return [
            MemberEntropyBonus(own) if isinstance(each, EntropyBonus) else each for each in terms
        ]

    def update_hook(self, context: HookContext) -> UpdateHook:
        return MemberShares(context.network.spec)
