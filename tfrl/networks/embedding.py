"""A feed-forward network over whole observations, for the novelty and inverse models."""

from __future__ import annotations

from tfrl.networks.layers.encoders import LayerMaker, Layers, apply, built, make_encoder
from tfrl.networks.layers.inputs import HeadInput
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf


class Embedding:
    """An encoder for each head, then dense layers, of which the last is linear."""

    def __init__(
        self, inputs: dict[str, HeadInput], sizes: tuple[int, ...], make: LayerMaker, views: int = 1
    ) -> None:
        """sizes: the encoders' width, then each layer's. views: observations for each call."""
        first, *hidden, last = sizes
        self._inputs = inputs
        self._encoders = {k: make_encoder(each, first, "relu", make) for k, each in inputs.items()}
        dense = [*(make.dense(size, "relu") for size in hidden), make.dense(last, None)]
        self._dense = built(dense, (first * len(inputs) * views,))
        self.layers: Layers = [each for part in (*self._encoders.values(), dense) for each in part]

    def __call__(self, *observations: Observation) -> tf.Tensor:
        """Maps observations, each [..., *head.shape], to [N, sizes[-1]]."""
        encoded = [
            apply(layers, self._inputs[name](observation[name]))
            for observation in observations
            for name, layers in self._encoders.items()
        ]
        return apply(self._dense, tf.concat(encoded, axis=1))
