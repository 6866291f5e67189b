"""Adds the ensemble to an agent: its switching rule, its model and its members' entropy bonus."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Feature, HookContext, Metrics, UpdateHook
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.terms import EntropyBonus
from tfrl.algorithms.loss_term import LossTerm
from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import ExperienceBatch
from tfrl.features.ensemble.config import EnsembleConfig
from tfrl.features.ensemble.model import EnsembleModel
from tfrl.features.ensemble.switching import Switching
from tfrl.networks.model import NetworkParts, PolicyModel
from tfrl.spaces.context import CONTEXT
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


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

    def after(self, batch: ExperienceBatch, metrics: Metrics) -> Metrics:
        trajectory = batch.trajectory
        member = self._spec.context.member(trajectory.observation[CONTEXT])[trajectory.steps > 0]
        return metrics | {
            f"repeat_{repeat}_share": float((member == index).mean())
            for index, repeat in enumerate(self._spec.config.repeats)
        }


@dataclass(frozen=True)
class Ensemble(Feature):
    """The feature behind --ensemble_repeats."""

    own: EnsembleConfig

    @property
    def is_on(self) -> bool:
        return bool(self.own.ensemble_repeats)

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
        config.refuse_if_off_policy("ensemble_repeats", "its members are actor-critics")
        if len(repeats) < 2 or list(repeats) != sorted(set(repeats)):
            raise UserError("--ensemble_repeats takes two or more rising numbers, such as 2,4,6.")
        if config.environment.action_repeat > 1:
            raise UserError(
                "--ensemble_repeats gives each member its repeat. Add --action_repeat=1."
            )
        if config.returns.episode_return:
            raise UserError(
                "The members of an ensemble share each episode, so drop --episode_return."
            )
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
