"""SAC's model: a squashed Gaussian actor, twin Q critics, and their targets."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrl.algorithms.sac.hyperspherical import HypersphericalCritic
from tfrl.networks.estimator import Estimator, QModel, make_targets
from tfrl.networks.model import (
    NetworkInputs,
    NetworkParts,
    NumpyModel,
    Outputs,
)
from tfrl.networks.numpy_policy import ArrayFunction, joined_inputs, numpy_dense
from tfrl.system.lazy import tf

_LOWEST_LOG_STD, _HIGHEST_LOG_STD = -10.0, 2.0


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
