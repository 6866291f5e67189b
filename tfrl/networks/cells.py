"""The arithmetic of Keras's LSTM and GRU cells, for NumPy and TensorFlow alike.

Both matrix products are left to the caller, so that training can take them out of its loop.
`fresh` is the input's product and `held` the previous output's, each with its bias: [B, gates].
"""

from typing import Any


def sigmoid(x: Any, ops: Any) -> Any:
    return 0.5 * ops.tanh(0.5 * x) + 0.5  # Cannot overflow, unlike the exponential form.


def lstm_step(fresh: Any, held: Any, state: Any, ops: Any) -> list[Any]:
    """state [B, 2 * size] is the output, then the memory. Returns the new parts."""
    size = state.shape[1] // 2
    sums = fresh + held
    gates = sigmoid(sums, ops)
    admit, keep, emit = gates[:, :size], gates[:, size : 2 * size], gates[:, 3 * size :]
    memory = keep * state[:, size:] + admit * ops.tanh(sums[:, 2 * size : 3 * size])
    return [emit * ops.tanh(memory), memory]


def gru_step(fresh: Any, held: Any, state: Any, ops: Any) -> list[Any]:
    """state [B, size] is the output."""
    size = state.shape[1]
    gates = sigmoid(fresh[:, : 2 * size] + held[:, : 2 * size], ops)
    keep, recall = gates[:, :size], gates[:, size:]
    candidate = ops.tanh(fresh[:, 2 * size :] + recall * held[:, 2 * size :])
    return [keep * state + (1 - keep) * candidate]
