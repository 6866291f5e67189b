"""Random network distillation (Burda et al., 2018, arXiv:1810.12894), and NovelD (Zhang et al.,
2021), which builds on it.

A predictor learns to copy a fixed random network. Where it still errs, the observation is new.
"""

from __future__ import annotations

import hashlib
import math

import numpy as np

from tfrl.config.network import NormalizerConfig
from tfrl.features.novelty.config import NoveltyConfig
from tfrl.networks.entities.inputs import make_input
from tfrl.networks.layers.encoders import Embedding, HeadInput, LayerMaker
from tfrl.networks.moments import RunningMoments
from tfrl.networks.plan import NetworkPlan
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf


class NoveltyModel:
    """The `IntrinsicReward` of RND: a predictor's error against a fixed random target network."""

    is_episodic = False

    def __init__(
        self, config: NoveltyConfig, plan: NetworkPlan, make: LayerMaker, variance_floor: float
    ) -> None:
        size = config.intrinsic_size
        own = NormalizerConfig(False, config.intrinsic_observation_clip, variance_floor)
        self._config = config
        self.inputs = {each.head.name: make_input(each, own, make.dtype) for each in plan.heads}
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
            if entities := head.plan.head.entities:
                values = np.array([entities.digest(each) for each in values])
            elif head.plan.head.dtype.kind == "f":  # Whole numbers repeat exactly.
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
