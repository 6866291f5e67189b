"""Runs the policy in NumPy, since a call into TensorFlow costs more than a small network does.

The copies of its layers hold only arrays and plain functions, so they can be sent to a process
without TensorFlow.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfrl.networks.entities.encoder import Entities, SetEncoder
from tfrl.networks.entities.inputs import EntityInput
from tfrl.networks.layers.encoders import HeadInput, Layers, NormalizedDense
from tfrl.networks.layers.recurrent import RecurrentCore, sigmoid
from tfrl.networks.layers.tower import Tower
from tfrl.networks.network import Network
from tfrl.networks.variables import value_of
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import Observation

ArrayFunction = Callable[[np.ndarray], np.ndarray]
Cell = Callable[[np.ndarray, np.ndarray], np.ndarray]


def runs_in_numpy(network: Network) -> bool:
    return network.plan.runs_in_numpy


class NumpyPolicy:
    """An `Actor` that runs on a NumPy copy of the weights. Pickling keeps only that copy."""

    def __init__(self, network: Network, critic: bool) -> None:
        self._network = network
        self._critic, self._state_size, self._dtype = critic, network.state_size, network.dtype
        self.refresh()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_network"}

    def initial_state(self, width: int) -> np.ndarray:
        return np.zeros((width, self._state_size), self._dtype)

    def refresh(self) -> None:
        self._inputs = {name: numpy_input(each) for name, each in self._network.inputs.items()}
        self._model = self._network.model.in_numpy(self._critic)

    def __call__(
        self, observation: Observation, mask: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        inputs = [prepare(observation[name]) for name, prepare in self._inputs.items()]
        policy, value, state = self._model(inputs, observation.get(CONTEXT), state, mask)
        if mask.size:
            policy = ActionSpec.masked(policy, mask)
        return policy, value if self._critic else None, state


class NumpyTower:
    """A tower's encoders and any core."""

    def __init__(self, tower: Tower) -> None:
        self._encoders: dict[str, Any] = {
            name: own[0].in_numpy(numpy_dense)
            if isinstance(own[0], SetEncoder)
            else numpy_dense(own)
            for name, own in tower.encoders.items()
        }
        if tower.core:
            self.cell = numpy_cell(tower.core)
            self.core_size = tower.core.size

    def encode(self, inputs: list[Any]) -> tuple[np.ndarray, dict[str, Entities]]:
        """The encoders' output, and the embeddings of each set's entities.

        The actor's tower has no encoders for the last inputs, if those are the state's.
        """
        parts, embedded = [], {}
        for (name, encoder), values in zip(self._encoders.items(), inputs, strict=False):
            if type(values) is Entities:
                embedded[name] = encoder.embed(values)
                parts.append(encoder.pool(embedded[name]))
            else:
                parts.append(encoder(values))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1), embedded


def numpy_input(head: HeadInput) -> ArrayFunction:
    if isinstance(head, EntityInput):
        return head.in_numpy()
    dtype = np.dtype(head.dtype)
    if head.plan.head.kind == "category":
        return partial(_one_hot, head.entries, head.categories, dtype)
    if head.plan.is_pixels:
        return partial(_scaled_pixels, dtype)
    if head.moments is None:
        return partial(_flat, dtype)
    mean = value_of(head.moments.mean).astype(dtype)
    scale = ((value_of(head.moments.variance) + head.variance_floor) ** -0.5).astype(dtype)
    low, high = np.array(-head.clip, dtype), np.array(head.clip, dtype)
    return partial(_standardized, mean, scale, low, high)


def numpy_dense(layers: Layers) -> ArrayFunction:
    """A chain of dense layers, any of which may be followed by a normalisation."""
    return partial(_dense, [_step(each) for each in layers])


def _step(layer: Any) -> tuple[Any, Any, ArrayFunction | None]:
    if isinstance(layer, NormalizedDense):
        return _normalized_step(layer)
    return value_of(layer.kernel), value_of(layer.bias), _ACTIVATIONS[layer.activation.__name__]


def _normalized_step(layer: NormalizedDense) -> tuple[Any, Any, ArrayFunction | None]:
    """As much of the normalisation as is linear goes into the kernel and the bias."""
    kernel, bias = map(value_of, layer.dense.weights)
    scale, offset, *moving = map(value_of, layer.normalization.weights)
    activation, epsilon = _ACTIVATIONS[layer.activation.__name__], layer.normalization.epsilon
    if moving:
        scale = scale / np.sqrt(moving[1] + epsilon)
        return kernel * scale, (bias - moving[0]) * scale + offset, activation
    root = len(bias) ** 0.5
    after = partial(_standardized_rows, activation, epsilon * len(bias), scale * root, offset)
    return kernel - kernel.mean(1, keepdims=True), bias - bias.mean(), after


def numpy_cell(core: RecurrentCore) -> Cell:
    kernel, recurrent, bias = map(value_of, core.cell.weights)
    return partial(_cell, core.step, kernel, recurrent, *core.split_bias(bias))


def _flat(dtype: np.dtype, x: np.ndarray) -> np.ndarray:
    return x if x.ndim == 2 and x.dtype == dtype else x.reshape(len(x), -1).astype(dtype)


def _scaled_pixels(dtype: np.dtype, x: np.ndarray) -> np.ndarray:
    return _flat(dtype, x) * (1 / 255)


def _one_hot(entries: np.ndarray, categories: np.ndarray, dtype: np.dtype, x: np.ndarray) -> Any:
    return (x.reshape(len(x), -1)[:, entries] == categories).astype(dtype)


def _standardized(mean: Any, scale: Any, low: Any, high: Any, x: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum((x.reshape(len(x), -1) - mean) * scale, low), high)


def _dense(steps: list[tuple[Any, Any, ArrayFunction | None]], x: np.ndarray) -> np.ndarray:
    for kernel, bias, activation in steps:
        x = x.dot(kernel)
        x += bias
        if activation:
            x = activation(x)
    return x


def _standardized_rows(activation: Any, floor: float, scale: Any, offset: Any, x: Any) -> Any:
    """x [N, units]: each row has a mean of 0."""
    return activation(x / np.sqrt(np.vecdot(x, x)[:, None] + floor) * scale + offset)


def _cell(
    step: Any, kernel: Any, recurrent: Any, bias: Any, recurrent_bias: Any, x: Any, state: Any
) -> np.ndarray:
    recurrent_part = state[:, : len(recurrent)].dot(recurrent) + recurrent_bias
    return np.concatenate(step(x.dot(kernel) + bias, recurrent_part, state, np), axis=1)


def _relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


def _elu(x: np.ndarray) -> np.ndarray:
    return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))


def _silu(x: np.ndarray) -> np.ndarray:
    return x * sigmoid(x, np)


_ACTIVATIONS: dict[str, ArrayFunction | None] = {
    "linear": None,
    "tanh": np.tanh,
    "relu": _relu,
    "elu": _elu,
    "silu": _silu,
}
