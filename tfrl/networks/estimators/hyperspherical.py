"""SimbaV2's critic (Lee et al., 2025, arXiv:2502.15280)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.networks.estimators.declaration import SUPPORT
from tfrl.networks.model import NetworkParts
from tfrl.networks.numpy_policy import ArrayFunction
from tfrl.networks.variables import value_of
from tfrl.system.lazy import keras, tf

_DISTRIBUTION_WEIGHTS = 10
"""Five kernels, four scales and a bias. The weights of the excess follow them."""
_EXPANSION = 4
_SHIFT = 3.0
"""A constant input, which lets the input's length survive its normalisation."""


class HypersphericalBody:
    """An embedding, one residual block and a head.

    Its features and each unit's weights have a length of 1, and its Q is a categorical distribution
    of fixed support. So a further, linear output may learn the part of Q that lies beyond that.
    """

    def __init__(self, parts: NetworkParts, input_size: int, has_excess: bool) -> None:
        make, width = parts.make, max(1, parts.plan.hidden_sizes[0] // 2)
        sizes = [input_size + 1, width, _EXPANSION * width, width, width]
        variable = functools.partial(keras.Variable, dtype=make.dtype)
        self.weights = [
            variable(tf.math.l2_normalize(make.orthogonal()(shape, make.dtype), 0))
            for shape in zip(sizes, [*sizes[1:], len(SUPPORT)], strict=True)
        ]
        for kernel in self.weights:
            kernel.constraint = keras.constraints.UnitNorm(axis=0)
        self.weights += [variable(np.ones(size)) for size in sizes[1:]]
        self.weights.append(variable(np.zeros(len(SUPPORT))))
        if has_excess:
            self.weights += [variable(np.zeros((width, 1))), variable(np.zeros(1))]
        self._support = SUPPORT.astype(make.dtype)[:, None]

    def distribution(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits [N, atoms], and Q's excess [N, 1] over their mean. features: [N, F]."""
        return _outputs(self.weights, features, tf, lambda x: tf.math.l2_normalize(x, 1))

    def __call__(self, features: tf.Tensor, *_: Any) -> list[tf.Tensor]:
        """The input, and the expected Q [N, 1]."""
        logits, excess = self.distribution(features)
        return [features, tf.nn.softmax(logits) @ self._support + excess]

    def in_numpy(self) -> ArrayFunction:
        return functools.partial(_numpy_q, [value_of(each) for each in self.weights], self._support)


def _outputs(weights: list[Any], joined: Any, ops: Any, unit: Callable[[Any], Any]) -> Any:
    """ops: NumPy or TensorFlow. unit: scales each row to a length of 1."""
    embed, up, down, hidden, out, *scales, bias = weights[:_DISTRIBUTION_WEIGHTS]
    relu = functools.partial(np.maximum, 0) if ops is np else tf.nn.relu
    shifted = ops.concat([joined, _SHIFT * ops.ones_like(joined[:, :1])], axis=1)
    features = unit(unit(shifted) @ embed * scales[0])
    changed = unit(relu(features @ up * scales[1]) @ down)
    share = 0.5 + (scales[2] - 1) / math.sqrt(features.shape[1])
    features = unit(features + share * (changed - features))
    logits = features @ hidden * scales[3] @ out + bias
    if not weights[_DISTRIBUTION_WEIGHTS:]:
        return logits, ops.zeros_like(logits[:, :1])
    excess_kernel, excess_bias = weights[_DISTRIBUTION_WEIGHTS:]
    return logits, float(SUPPORT[-1]) * (features @ excess_kernel + excess_bias)


def _numpy_q(weights: list[np.ndarray], support: np.ndarray, joined: np.ndarray) -> np.ndarray:
    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)

    logits, excess = _outputs(weights, joined, np, unit)
    masses = np.exp(logits - logits.max(1, keepdims=True))
    return masses @ support / masses.sum(1, keepdims=True) + excess
