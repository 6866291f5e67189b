"""Random network distillation: what a predictor cannot yet predict is new."""

import tensorflow as tf

from tfrl import seeds
from tfrl.config.schema import TrainConfig
from tfrl.environment.observations import Observation
from tfrl.networks.embedding import Embedding
from tfrl.networks.encoders import LayerMaker
from tfrl.networks.inputs import HeadInput, NoveltyInput
from tfrl.networks.moments import RunningMoments
from tfrl.networks.plan import NetworkPlan


class Novelty:
    def __init__(self, config: TrainConfig, plan: NetworkPlan) -> None:
        dtype, size = config.network.parameters_type, config.novelty.intrinsic_size
        make = LayerMaker(seeds.generator(config.run.seed, "novelty"), dtype)
        self.inputs: dict[str, HeadInput] = {
            each.head.name: NoveltyInput(each, config.novelty.intrinsic_observation_clip, dtype)
            for each in plan.heads
        }
        self.target = Embedding(self.inputs, (size, size), make)
        for layer in self.target.layers:
            layer.trainable = False
        self.predictor = Embedding(self.inputs, (size, size, size), make)
        self.return_moments = RunningMoments(1)
        self.state_size = (size + 1) * size

    def error(self, observation: Observation) -> tf.Tensor:
        """The predictor's mean squared error: [N] for N observations under any leading axes."""
        return tf.reduce_mean(tf.square(self.predictor(observation) - self.target(observation)), 1)

    def training_state(self) -> tf.Tensor:
        """The predictor's last kernel and bias, detached: [1, state_size]."""
        last = self.predictor.layers[-1]
        weights = tf.reshape(tf.concat([last.kernel, last.bias[None]], 0), (1, -1))
        # Unscaled, so many inputs would let one gradient step saturate their summary.
        return tf.stop_gradient(weights) * self.state_size**-0.5
