"""DQN's model: a Q-value for each option of each choice, and a target network."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrl.networks.distribution import by_choice
from tfrl.networks.estimator import Estimator, QModel, make_targets
from tfrl.networks.model import (
    NetworkInputs,
    NetworkParts,
    NumpyModel,
    Outputs,
)
from tfrl.networks.numpy_policy import joined_inputs, numpy_dense
from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec
from tfrl.system.lazy import tf


class QNetwork(QModel):
    """Its policy's logits are the Q-values. Its value is the best legal one's, averaged over the
    choices.
    """

    def __init__(self, parts: NetworkParts, is_dueling: bool, is_normalized: bool) -> None:
        actions = parts.spec.actions
        self._history_size = parts.spec.context.history_size
        self._head = _Head(actions, is_dueling, parts.make.dtype)
        size = actions.logit_count + int(is_dueling)
        normalization = "layer" if is_normalized else "none"
        self.online = Estimator(parts, 0, size, 0.1, normalization=normalization)
        self.target = Estimator(parts, 0, size, 0.1, normalization=normalization)
        self.target_pairs = make_targets([self.target], [self.online])
        self.estimators = {"critic/q": self.online, "target/q": self.target}

    def q_values(
        self, estimator: Estimator, prepared: NetworkInputs, mask: tf.Tensor | None
    ) -> tf.Tensor:
        """Q [N, logits], where illegal options have `MASKED_LOGIT`. mask: [T, B, logits]."""
        output = estimator(prepared)
        if mask is None or not mask.shape[-1]:
            return self._head(output, None)
        mask = tf.reshape(mask, (-1, mask.shape[-1]))
        legal = tf.cast(mask, output.dtype)
        return tf.where(mask, self._head(output, legal), tf.constant(MASKED_LOGIT, output.dtype))

    def outputs(self, prepared: NetworkInputs, critic: bool) -> Outputs:
        q_values = prepared.unflattened(self.q_values(self.online, prepared, prepared.mask))
        best = tf.reduce_max(by_choice(self._head.actions, q_values), -1)
        return Outputs(q_values, tf.reduce_mean(best, -1, keepdims=True), q_values[..., :0])

    def in_numpy(self, critic: bool) -> NumpyModel:
        dense = numpy_dense(self.online.layers)
        return _NumpyQNetwork(dense, self._head, self._history_size, critic)

    def describe(self) -> list[str]:
        kind = "dueling Q network" if self._head.is_dueling else "Q network"
        return [f"in a {kind} and its target"]


class _Head:
    """Turns the last layer's output into Q-values, in NumPy or TensorFlow.

    A dueling output is each option's advantage, then the state's value. Advantages count from
    their mean over the choice's legal options.
    """

    def __init__(self, actions: ActionSpec, is_dueling: bool, dtype: str) -> None:
        self.actions, self.is_dueling = actions, is_dueling
        choices = np.eye(actions.choice_count, dtype=dtype)
        self._members = np.repeat(choices, actions.choice_sizes, 0)
        """[logits, choices]: 1 where the option belongs to the choice."""
        self._sizes = np.array(actions.choice_sizes, dtype)

    def __call__(self, output: Any, legal: Any) -> Any:
        """output [N, logits + is_dueling]. legal: floats [N, logits], or None for all."""
        if not self.is_dueling:
            return output
        advantages, value, members = output[:, :-1], output[:, -1:], self._members
        if legal is None:
            means = advantages @ members / self._sizes
        else:  # A mask after a true ending may allow nothing.
            means = (advantages * legal) @ members / (legal @ members + 1e-9)
        return value + advantages - means @ members.T


class _NumpyQNetwork:
    def __init__(self, dense: Any, head: _Head, history_size: int, critic: bool) -> None:
        self._dense, self._head = dense, head
        self._history_size, self._critic = history_size, critic

    def __call__(
        self, inputs: list[np.ndarray], context: Any, state: np.ndarray, mask: np.ndarray
    ) -> list[np.ndarray]:
        output = self._dense(joined_inputs(inputs, context, self._history_size))
        q_values = self._head(output, mask.astype(output.dtype) if mask.size else None)
        if not self._critic:
            return [q_values, state, state]
        legal = ActionSpec.masked(q_values, mask) if mask.size else q_values
        best = np.maximum.reduceat(legal, self._head.actions.choice_offsets, axis=1)
        return [q_values, best.mean(1, keepdims=True), state]
