"""Novelty as a second reward and value head: random network distillation (Burda et al., 2018,
arXiv:1810.12894), and NovelD (Zhang et al., 2021), which builds on it.

A predictor learns to copy a fixed random network. Where it still errs, the observation is new.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Feature
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.loss_term import FRESH, BuiltInTerm, LossTerm
from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, Trait, setting
from tfrl.config.learning import ValueHead
from tfrl.config.network import NormalizerConfig
from tfrl.networks.layers.encoders import Embedding, HeadInput, LayerMaker
from tfrl.networks.model import IntrinsicReward
from tfrl.networks.moments import RunningMoments
from tfrl.networks.plan import NetworkPlan
from tfrl.spaces.observations import Observation
from tfrl.system import seeds
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


@dataclass(frozen=True)
class NoveltyConfig:
    """Intrinsic reward."""

    needs = "intrinsic_reward"

    intrinsic_reward: bool = setting(
        False, "Reward novel observations, in the way of --novelty.", traits=Trait.SHAPES_NETWORK
    )
    novelty: str = setting(
        "rnd",
        "rnd pays for observations that the run has seldom seen. episodic pays for a rise in that "
        "novelty, once for each observation in an episode. Either turns --intrinsic_reward on.",
        choices=("rnd", "episodic"),
        traits=Trait.SHAPES_NETWORK,
        implies="intrinsic_reward",
    )
    novelty_baseline: float = setting(
        0.5,
        "The share of the last observation's novelty that is taken off the next one's.",
        FRACTION,
        needs="novelty=episodic",
    )
    novelty_resolution: float = setting(
        0.125,
        "Real-valued observations count as the same within cells about this many standard "
        "deviations wide.",
        POSITIVE,
        needs="novelty=episodic",
    )
    split_values: bool = setting(
        True,
        "The critic has a head for each reward; otherwise one head learns their sum.",
        traits=Trait.SHAPES_NETWORK,
    )
    extrinsic_coefficient: float = setting(2.0, "Weight of the extrinsic advantage.", NOT_NEGATIVE)
    intrinsic_coefficient: float = setting(1.0, "Weight of the intrinsic advantage.", NOT_NEGATIVE)
    intrinsic_gamma: float = setting(0.99, "The discount of the intrinsic return.", FRACTION)
    episodic_extrinsic_return: bool = setting(
        True, "An episode's end ends the extrinsic return.", traits=Trait.FIXED
    )
    episodic_intrinsic_return: bool = setting(
        False, "An episode's end ends the intrinsic return.", traits=Trait.FIXED
    )
    intrinsic_learning_rate: float = setting(3e-4, "The predictor's step size.", NOT_NEGATIVE)
    intrinsic_size: int = setting(
        64,
        "Width of the predictor and of its target.",
        POSITIVE,
        traits=Trait.SHAPES_NETWORK | Trait.SIZE,
    )
    intrinsic_observation_clip: float = setting(
        5.0, "Clips the standardised observation that the predictor and its target see.", POSITIVE
    )
    training_state_size: int = setting(
        0,
        "Features that tell actor and critic how far the predictor's training has come.",
        NOT_NEGATIVE,
        traits=Trait.SHAPES_NETWORK | Trait.SIZE,
    )


class NoveltyModel:
    """The `IntrinsicReward` of RND: a predictor's error against a fixed random target network."""

    is_episodic = False

    def __init__(
        self, config: NoveltyConfig, plan: NetworkPlan, make: LayerMaker, variance_floor: float
    ) -> None:
        size = config.intrinsic_size
        own = NormalizerConfig(False, config.intrinsic_observation_clip, variance_floor)
        self._config = config
        self.inputs = {each.head.name: HeadInput(each, own, make.dtype) for each in plan.heads}
        self.normalizers = {}
        for index, head in enumerate(self.inputs.values()):
            # Each entry is standardised alone, even pixels and categories, so rare ones stand out.
            head.moments = RunningMoments(math.prod(head.shape))
            self.normalizers[f"novelty_{index}"] = head.moments
        self.target = Embedding(self.inputs, (size, size), make)
        for layer in self.target.layers:
            layer.trainable = False
        self.predictor = Embedding(self.inputs, (size, size, size), make)
        self.return_moments = RunningMoments(1)
        self.state_size, self.summary_size = (size + 1) * size, config.training_state_size
        self.blocks = {
            "intrinsic/predictor": self.predictor.layers,
            "intrinsic/target": self.target.layers,
        }
        self.normalizers["intrinsic_return"] = self.return_moments

    def __call__(self, observation: Observation) -> tf.Tensor:
        """The predictor's mean squared error: [N] for N observations under any leading axes."""
        return tf.reduce_mean(tf.square(self.predictor(observation) - self.target(observation)), 1)

    def reward(self, before: Observation, after: Observation) -> tf.Tensor:
        return self(after)

    def visit_keys(self, observation: Observation) -> np.ndarray:
        raise NotImplementedError("Only an episodic reward counts visits.")

    def training_state(self) -> tf.Tensor:
        """The predictor's last kernel and bias, detached: [1, state_size]."""
        last = self.predictor.layers[-1]
        weights = tf.reshape(tf.concat([last.kernel, last.bias[None]], 0), (1, -1))
        # Unscaled, so many inputs would let one gradient step saturate their summary.
        return tf.stop_gradient(weights) * self.state_size**-0.5


class EpisodicNoveltyModel(NoveltyModel):
    """The `IntrinsicReward` of NovelD: a rise in novelty, paid on an episode's first visit only.

    RND alone also pays for staying in a rare state.
    """

    is_episodic = True

    def reward(self, before: Observation, after: Observation) -> tf.Tensor:
        # NovelD's novelty is the error's norm, where RND's is its square.
        last, reached = (tf.sqrt(self(each)) for each in (before, after))
        return novelty_rise(last, reached, self._config.novelty_baseline)

    def visit_keys(self, observation: Observation) -> np.ndarray:
        """Hashes N observations [N, ...] to int64 [N]. Those of equal hash count as the same."""
        parts = []
        for name, head in sorted(self.inputs.items()):
            values = observation[name]
            if head.plan.head.dtype.kind == "f":  # Whole numbers repeat exactly.
                widths = cell_widths(_variances(head), self._config.novelty_resolution)
                values = np.rint(values / widths) * widths + 0.0  # Adding 0 turns -0 into 0.
            parts.append(np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8))
        digests = [hashlib.blake2b(row, digest_size=8).digest() for row in np.concatenate(parts, 1)]
        return np.frombuffer(b"".join(digests), "<i8")


def novelty_rise(before: tf.Tensor, after: tf.Tensor, baseline: float) -> tf.Tensor:
    """max(n(s') - baseline n(s), 0), from the novelties [N] before and after N decisions."""
    return tf.maximum(after - baseline * before, 0)


def _variances(each: HeadInput) -> np.ndarray:
    """The running variance of each entry of a head of numbers, in the head's own shape."""
    assert each.moments is not None
    head, variance = each.plan.head, np.asarray(each.moments.variance)
    if not each.plan.keeps_grid:
        return variance.reshape(head.shape)
    order = head.channels_last_order
    return variance.reshape([head.shape[axis] for axis in order]).transpose(np.argsort(order))


def cell_widths(variance: np.ndarray, resolution: float) -> np.ndarray:
    """About `resolution` standard deviations for each entry, as a power of two.

    So the cells stay put while the running variance drifts, and round numbers are their centres.
    """
    return np.exp2(np.rint(np.log2(np.maximum(resolution * np.sqrt(variance), 1e-30))))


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
        extrinsic = ValueHead(gamma, own.episodic_extrinsic_return, own.extrinsic_coefficient)
        intrinsic = ValueHead(
            own.intrinsic_gamma, own.episodic_intrinsic_return, own.intrinsic_coefficient
        )
        # The warm-up takes two rollouts, since only the second has standardised observations.
        rollout = config.batches.batch_size * config.run.environment_count
        needed = min(rollout * config.environment.repeats[-1] + 1, config.run.max_timestep)
        return {
            "reward_heads": (extrinsic, intrinsic),
            "value_heads": (extrinsic, intrinsic) if own.split_values else (extrinsic,),
            "warmup_steps": max(config.warmup_steps, needed),
            "counts_visits": self._is_episodic,
        }

    def check_flags(self, config: LearningConfig) -> None:
        if not self.is_on:
            return
        config.refuse_if_off_policy("intrinsic_reward", "it learns in on-policy updates")
        if config.returns.episode_return:
            raise UserError("Novelty is a reward for each step, so drop --episode_return.")
        if not self.own.split_values and not self.own.extrinsic_coefficient:
            raise UserError("--extrinsic_coefficient=0 needs --split_values.")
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
