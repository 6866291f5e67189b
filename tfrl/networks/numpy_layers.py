"""NumPy copies of the dense layers, the recurrent cells and the preparation of inputs."""

from collections.abc import Callable

import numpy as np

from tfrl.networks.cells import sigmoid
from tfrl.networks.encoders import Layers
from tfrl.networks.inputs import HeadInput
from tfrl.networks.recurrent import RecurrentCore

ArrayFunction = Callable[[np.ndarray], np.ndarray]
Cell = Callable[[np.ndarray, np.ndarray], np.ndarray]

_ACTIVATIONS: dict[str, ArrayFunction] = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "silu": lambda x: x * sigmoid(x, np),
}


def numpy_input(head: HeadInput) -> ArrayFunction:
    dtype = np.dtype(head.dtype)
    if head.plan.head.kind == "category":
        return lambda x: (x.reshape(len(x), -1)[:, head.entries] == head.categories).astype(dtype)
    if head.plan.is_pixels:
        return lambda x: x.reshape(len(x), -1).astype(dtype) * (1 / 255)
    if head.moments is None:
        return lambda x: x.reshape(len(x), -1).astype(dtype, copy=False)
    mean = head.moments.mean.numpy().astype(dtype)
    scale = ((head.moments.variance.numpy() + head.variance_floor) ** -0.5).astype(dtype)
    low, high = np.array(-head.clip, dtype), np.array(head.clip, dtype)
    return lambda x: np.minimum(np.maximum((x.reshape(len(x), -1) - mean) * scale, low), high)


def numpy_dense(layers: Layers) -> ArrayFunction:
    steps = [
        (each.kernel.numpy(), each.bias.numpy(), _ACTIVATIONS[each.activation.__name__])
        for each in layers
    ]

    def apply(x: np.ndarray) -> np.ndarray:
        for kernel, bias, activation in steps:
            x = x.dot(kernel)
            x += bias
            x = activation(x)
        return x

    return apply


def numpy_cell(core: RecurrentCore) -> Cell:
    kernel, recurrent, bias = core.cell.get_weights()
    input_bias, recurrent_bias = core.split_bias(bias)

    def step(x: np.ndarray, state: np.ndarray) -> np.ndarray:
        recurrent_part = state[:, : core.size].dot(recurrent) + recurrent_bias
        return np.concatenate(
            core.step(x.dot(kernel) + input_bias, recurrent_part, state, np), axis=1
        )

    return step
