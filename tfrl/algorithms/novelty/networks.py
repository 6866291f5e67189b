"""Random network distillation (Burda et al., 2018, arXiv:1810.12894).

A predictor learns to copy a fixed random network. Where it still errs, the observation is new.
"""

from __future__ import annotations

import math

from tfrl.algorithms.novelty.config import NoveltyConfig
from tfrl.config.network import NormalizerConfig
from tfrl.networks.embedding import Embedding
from tfrl.networks.encoders import LayerMaker
from tfrl.networks.inputs import HeadInput
from tfrl.networks.moments import RunningMoments
from tfrl.networks.plan import HeadPlan, NetworkPlan
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf


class NoveltyInput(HeadInput):
    """Standardises every entry on its own, even pixels and categories, so rare ones stand out."""

    moments: RunningMoments

    def __init__(self, plan: HeadPlan, config: NormalizerConfig, dtype: str) -> None:
        super().__init__(plan, config, dtype)
        self.moments = RunningMoments(math.prod(self.shape))


class NoveltyModel:
    """The `IntrinsicReward` of RND: a predictor's error against a fixed random target network."""

    def __init__(
        self, config: NoveltyConfig, plan: NetworkPlan, make: LayerMaker, variance_floor: float
    ) -> None:
        size = config.intrinsic_size
        own = NormalizerConfig(False, config.intrinsic_observation_clip, variance_floor)
        inputs = {each.head.name: NoveltyInput(each, own, make.dtype) for each in plan.heads}
        self.inputs: dict[str, HeadInput] = dict(inputs)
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
        self.normalizers = {f"novelty_{i}": each.moments for i, each in enumerate(inputs.values())}
        self.normalizers["intrinsic_return"] = self.return_moments

    def __call__(self, observation: Observation) -> tf.Tensor:
        """The predictor's mean squared error: [N] for N observations under any leading axes."""
        return tf.reduce_mean(tf.square(self.predictor(observation) - self.target(observation)), 1)

    def training_state(self) -> tf.Tensor:
        """The predictor's last kernel and bias, detached: [1, state_size]."""
        last = self.predictor.layers[-1]
        weights = tf.reshape(tf.concat([last.kernel, last.bias[None]], 0), (1, -1))
        # Unscaled, so many inputs would let one gradient step saturate their summary.
        return tf.stop_gradient(weights) * self.state_size**-0.5
