"""Adds novelty to an agent: a second reward and value head, and the predictor's loss."""

from __future__ import annotations

from typing import Any

from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import FRESH, LearningConfig
from tfrl.algorithms.feature import Feature
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.loss_term import BuiltInTerm, LossTerm
from tfrl.config.learning import ValueHead
from tfrl.features.novelty.config import NoveltyConfig
from tfrl.features.novelty.networks import EpisodicNoveltyModel, NoveltyModel
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.model import IntrinsicReward
from tfrl.networks.plan import NetworkPlan
from tfrl.system import seeds
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


class PredictorLoss(BuiltInTerm):
    """Trains the predictor, and nothing else, on the observation after each fresh decision."""

    name = "predictor"
    applies_to = (FRESH,)
    is_in_logged_loss = False

    def __init__(self, learning_rate: float) -> None:
        self.partitions = {"intrinsic": learning_rate}

    def loss(self, minibatch: Minibatch) -> Losses:
        assert minibatch.network.intrinsic is not None
        errors = minibatch.network.intrinsic(minibatch.samples.next_observation)
        return tf.reshape(errors, minibatch.weights.shape)


class Novelty(Feature):
    own: NoveltyConfig
    switch = "intrinsic_reward"

    @property
    def _is_episodic(self) -> bool:
        return self.own.novelty == "episodic"

    def configure(self, config: LearningConfig) -> dict[str, Any]:
        own, gamma = self.own, config.returns.gamma
        # A Q critic learns the sum of both rewards, until the episode ends.
        is_summed = config.is_off_policy
        is_episodic = own.episodic_extrinsic_return or is_summed
        extrinsic = ValueHead(gamma, is_episodic, own.extrinsic_coefficient)
        intrinsic = ValueHead(
            own.intrinsic_gamma, own.episodic_intrinsic_return, own.intrinsic_coefficient
        )
        # The warm-up takes two rollouts, since only the second has standardised observations.
        rollout = config.batches.batch_size * config.run.environment_count
        needed = min(rollout * config.environment.repeats[-1] + 1, config.run.max_timestep)
        is_split = own.split_values and not is_summed
        return {
            "reward_heads": (extrinsic, intrinsic),
            "value_heads": (extrinsic, intrinsic) if is_split else (extrinsic,),
            "warmup_steps": max(config.warmup_steps, needed),
            "counts_visits": self._is_episodic,
        }

    def check_flags(self, config: LearningConfig) -> None:
        if not self.is_on:
            return
        if len(config.value_heads) == 1 and not self.own.extrinsic_coefficient:
            raise UserError(
                "One value for both rewards counts in the extrinsic one's units, so "
                "--extrinsic_coefficient=0 needs --split_values and an on-policy algorithm."
            )
        for flag, head in zip(("gamma", "intrinsic_gamma"), config.reward_heads, strict=True):
            if head.gamma == 1 and not head.is_episodic:
                raise UserError(f"A return that episodes do not end needs --{flag} below 1.")

    def weight_count(self, input_size: int, tower_count: int) -> int:
        size = self.own.intrinsic_size
        summaries = tower_count * (size + 1) * size * self.own.training_state_size
        return 2 * input_size * size + 3 * size * size + summaries

    def intrinsic_reward(self, config: LearningConfig, plan: NetworkPlan) -> IntrinsicReward:
        generator = seeds.generator(config.run.seed, "novelty")
        make = LayerMaker(generator, config.network.parameters_type)
        kind = EpisodicNoveltyModel if self._is_episodic else NoveltyModel
        return kind(self.own, plan, make, config.normalizers.observation_variance_floor)

    def loss_terms(self, terms: list[LossTerm], config: LearningConfig) -> list[LossTerm]:
        return [*terms, PredictorLoss(self.own.intrinsic_learning_rate)]
