"""SAC's model: a squashed Gaussian actor, twin Q critics, and their targets."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.networks.estimator import Estimator, QModel, make_targets
from tfrl.networks.layers.encoders import Layers
from tfrl.networks.model import NetworkInputs, NetworkParts, NumpyModel, Outputs
from tfrl.networks.numpy_policy import ArrayFunction, joined_inputs, numpy_dense
from tfrl.networks.variables import value_of
from tfrl.system.lazy import keras, tf

_LOWEST_LOG_STD, _HIGHEST_LOG_STD = -10.0, 2.0
LARGEST_Q, _ATOM_COUNT = 5.0, 101
"""The distribution's support, in units of the normalised reward."""
_DISTRIBUTION_WEIGHTS = 10
"""Five kernels, four scales and a bias. The weights of the excess follow them."""
_EXPANSION = 4
_SHIFT = 3.0
"""A constant input, which lets the input's length survive its normalisation."""


class SoftActorCritic(QModel):
    """Its policy is the Gaussian before the tanh. Its value is Q of the greedy action."""

    def __init__(self, parts: NetworkParts, normalization: str, is_unbounded: bool) -> None:
        """normalization: --critic_normalization. is_unbounded: --unbounded_q."""
        size, self._history_size = parts.spec.actions.number_count, parts.spec.context.history_size

        def twins() -> list[Any]:
            if normalization == "hyperspherical":
                return [HypersphericalCritic(parts, is_unbounded) for _ in range(2)]
            return [Estimator(parts, size, 1, 0.1, normalization=normalization) for _ in range(2)]

        self.actor = Estimator(parts, 0, 2 * size, 0.01)
        self.critics, self.targets = twins(), []
        if normalization != "batch":
            self.targets = twins()
            self.target_pairs = make_targets(self.targets, self.critics)
        self.estimators = {"actor/policy": self.actor}
        for side, critics in (("critic", self.critics), ("target", self.targets)):
            self.estimators |= {f"{side}/q_{index}": each for index, each in enumerate(critics)}

    def gaussian(self, prepared: NetworkInputs) -> tuple[tf.Tensor, tf.Tensor]:
        """The means and the log standard deviations, [N, numbers]."""
        return _gaussian(self.actor(prepared), tf)

    def outputs(self, prepared: NetworkInputs, critic: bool) -> Outputs:
        means, log_stds = self.gaussian(prepared)
        policy = prepared.unflattened(tf.concat([means, log_stds], 1))
        value = nothing = policy[..., :0]
        if critic:
            value = prepared.unflattened(self.critics[0](prepared, tf.tanh(means)))
        return Outputs(policy, value, nothing)

    def in_numpy(self, critic: bool) -> NumpyModel:
        return _NumpySoftActorCritic(self, self._history_size, critic)

    def describe(self) -> list[str]:
        return ["in an actor and twin Q critics"]


def _gaussian(output: Any, ops: Any) -> tuple[Any, Any]:
    """Splits the actor's output [N, 2 * numbers]. ops: NumPy or TensorFlow.

    The bounds on the log standard deviation are smooth, so that its gradient never ends.
    """
    size, width = output.shape[1] // 2, _HIGHEST_LOG_STD - _LOWEST_LOG_STD
    centre = float(np.arctanh(-2 * _LOWEST_LOG_STD / width - 1))  # An output of 0 gives 0.
    share = (ops.tanh(output[:, size:] * (2 / width) + centre) + 1) / 2
    return output[:, :size], _LOWEST_LOG_STD + width * share


class _NumpySoftActorCritic:
    def __init__(self, model: SoftActorCritic, history_size: int, critic: bool) -> None:
        self._history_size, self._actor = history_size, numpy_dense(model.actor.layers)
        self._critic: ArrayFunction | None = None
        if critic and isinstance(first := model.critics[0], HypersphericalCritic):
            self._critic = first.in_numpy()
        elif critic:
            self._critic = numpy_dense(first.layers)

    def __call__(
        self, inputs: list[np.ndarray], context: Any, state: np.ndarray, mask: np.ndarray
    ) -> list[np.ndarray]:
        seen = joined_inputs(inputs, context, self._history_size)
        means, log_stds = _gaussian(self._actor(seen), np)
        value = self._critic(np.concatenate([seen, np.tanh(means)], 1)) if self._critic else state
        return [np.concatenate([means, log_stds], 1), value, state]


class HypersphericalCritic:
    """SimbaV2's critic (Lee et al., 2025, arXiv:2502.15280): an embedding, one residual block and a
    head, for vectors. It stands in for an `Estimator`.

    Its features and each unit's weights have a length of 1, and its Q is a categorical distribution
    of fixed support. So a further, linear output learns the part of Q that lies beyond that.
    """

    def __init__(self, parts: NetworkParts, is_unbounded: bool) -> None:
        """is_unbounded: whether it has the output for the excess over the support."""
        make, spec = parts.make, parts.spec
        seen = sum(each.shape[0] for each in parts.inputs.values()) + spec.context.history_size
        width = max(1, parts.plan.hidden_sizes[0] // 2)
        sizes = [seen + spec.actions.number_count + 1, width, _EXPANSION * width, width, width]
        variable = functools.partial(keras.Variable, dtype=make.dtype)
        self._kernels = [
            variable(tf.math.l2_normalize(make.orthogonal()(shape, make.dtype), 0))
            for shape in zip(sizes, [*sizes[1:], _ATOM_COUNT], strict=True)
        ]
        scales = [variable(np.ones(size)) for size in sizes[1:]]
        self.weights = [*self._kernels, *scales, variable(np.zeros(_ATOM_COUNT))]
        if is_unbounded:
            self.weights += [variable(np.zeros((width, 1))), variable(np.zeros(1))]
        self.layers: Layers = [self]
        self.blocks = {"hyperspherical": self.layers}
        self.support = np.linspace(-LARGEST_Q, LARGEST_Q, _ATOM_COUNT, dtype=make.dtype)

    def outputs(self, prepared: NetworkInputs, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits [N, atoms] of a distribution over `support`, and Q's excess [N, 1] over its
        mean. action: [N, numbers].
        """
        history = [] if prepared.history is None else [prepared.history]
        joined = tf.concat([*prepared.heads.values(), *history, action], 1)
        return _outputs(self.weights, joined, tf, lambda x: tf.math.l2_normalize(x, 1))

    def __call__(self, prepared: NetworkInputs, action: tf.Tensor) -> tf.Tensor:
        """The expected Q, [N, 1]."""
        logits, excess = self.outputs(prepared, action)
        return tf.nn.softmax(logits) @ self.support[:, None] + excess

    def normalize_weights(self) -> None:
        """Call it after each gradient step."""
        for kernel in self._kernels:
            kernel.assign(tf.math.l2_normalize(kernel, 0))

    def in_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        """A NumPy copy, from the joined observation and action to the expected Q [N, 1]."""
        return functools.partial(_numpy_q, [value_of(each) for each in self.weights], self.support)


def _outputs(weights: list[Any], joined: Any, ops: Any, unit: Callable[[Any], Any]) -> Any:
    """ops: NumPy or TensorFlow. unit: scales each row to a length of 1."""
    embed, up, down, hidden, out, *scales, bias = weights[:_DISTRIBUTION_WEIGHTS]
    relu = functools.partial(np.maximum, 0) if ops is np else tf.nn.relu
    shifted = ops.concat([joined, _SHIFT + 0 * joined[:, :1]], axis=1)
    features = unit(unit(shifted) @ embed * scales[0])
    changed = unit(relu(features @ up * scales[1]) @ down)
    share = 0.5 + (scales[2] - 1) / math.sqrt(features.shape[1])
    features = unit(features + share * (changed - features))
    logits = features @ hidden * scales[3] @ out + bias
    if not weights[_DISTRIBUTION_WEIGHTS:]:
        return logits, ops.zeros_like(logits[:, :1])
    excess_kernel, excess_bias = weights[_DISTRIBUTION_WEIGHTS:]
    return logits, LARGEST_Q * (features @ excess_kernel + excess_bias)


def _numpy_q(weights: list[np.ndarray], support: np.ndarray, joined: np.ndarray) -> np.ndarray:
    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)

    logits, excess = _outputs(weights, joined, np, unit)
    masses = np.exp(logits - logits.max(1, keepdims=True))
    return masses @ support[:, None] / masses.sum(1, keepdims=True) + excess
