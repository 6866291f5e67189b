"""The arithmetic of Keras's LSTM and GRU cells, for NumPy and TensorFlow alike.

Both matrix products are left to the caller, so that training can take them out of its loop.
`input_part` is x W + b for the input, and `recurrent_part` h U + b for the last output: [B, gates].
"""

from typing import Any


def sigmoid(x: Any, ops: Any) -> Any:
    return 0.5 * ops.tanh(0.5 * x) + 0.5  # Cannot overflow, unlike the exponential form.


def lstm_step(input_part: Any, recurrent_part: Any, state: Any, ops: Any) -> list[Any]:
    """One LSTM step. state [B, 2 * size] is the output, then the memory. Returns both, updated."""
    size = state.shape[1] // 2
    sums = input_part + recurrent_part
    gates = sigmoid(sums, ops)
    input_gate, forget, output_gate = (
        gates[:, :size],
        gates[:, size : 2 * size],
        gates[:, 3 * size :],
    )
    memory = forget * state[:, size:] + input_gate * ops.tanh(sums[:, 2 * size : 3 * size])
    return [output_gate * ops.tanh(memory), memory]


def gru_step(input_part: Any, recurrent_part: Any, state: Any, ops: Any) -> list[Any]:
    """One GRU step. state [B, size] is the last output. Returns the new one, in a list."""
    size = state.shape[1]
    gates = sigmoid(input_part[:, : 2 * size] + recurrent_part[:, : 2 * size], ops)
    update, reset = gates[:, :size], gates[:, size:]
    candidate = ops.tanh(input_part[:, 2 * size :] + reset * recurrent_part[:, 2 * size :])
    return [update * state + (1 - update) * candidate]
