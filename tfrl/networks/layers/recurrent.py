"""The recurrent core: a Keras cell's weights, unrolled through time with resets.

The cells' arithmetic serves NumPy and TensorFlow alike. Both matrix products are left to the
caller, so that training can take them out of its loop. `input_part` is x W + b for the input, and
`recurrent_part` h U + b for the last output: [B, gates].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfrl.networks.layers.encoders import LayerMaker
from tfrl.system.lazy import keras, tf


def sigmoid(x: Any, ops: Any) -> Any:
    return 0.5 * ops.tanh(0.5 * x) + 0.5  # Cannot overflow, unlike the exponential form.


def lstm_step(input_part: Any, recurrent_part: Any, state: Any, ops: Any) -> list[Any]:
    """One LSTM step. state [B, 2 * size] is the output, then the memory. Returns both, updated."""
    size = state.shape[1] // 2
    sums = input_part + recurrent_part
    gates = sigmoid(sums, ops)
    input_gate, forget = gates[:, :size], gates[:, size : 2 * size]
    output_gate = gates[:, 3 * size :]
    memory = forget * state[:, size:] + input_gate * ops.tanh(sums[:, 2 * size : 3 * size])
    return [output_gate * ops.tanh(memory), memory]


def gru_step(input_part: Any, recurrent_part: Any, state: Any, ops: Any) -> list[Any]:
    """One GRU step. state [B, size] is the last output. Returns the new one, in a list."""
    size = state.shape[1]
    gates = sigmoid(input_part[:, : 2 * size] + recurrent_part[:, : 2 * size], ops)
    update, reset = gates[:, :size], gates[:, size:]
    candidate = ops.tanh(input_part[:, 2 * size :] + reset * recurrent_part[:, 2 * size :])
    return [update * state + (1 - update) * candidate]


class RecurrentCore:
    """An LSTM or a GRU."""

    def __init__(self, kind: str, input_size: int, size: int, make: LayerMaker) -> None:
        is_lstm = kind == "lstm"
        self.cell = (keras.layers.LSTMCell if is_lstm else keras.layers.GRUCell)(
            size,
            kernel_initializer=make.orthogonal(),
            recurrent_initializer=make.orthogonal(),
            seed=make.seed(),
            dtype=make.dtype,
        )
        self.cell.build((None, input_size))
        self.step = lstm_step if is_lstm else gru_step
        self.size = size
        self.state_size = size * (2 if is_lstm else 1)

    @staticmethod
    def split_bias(bias: Any) -> tuple[Any, Any]:
        """Splits a bias into the input's and the recurrent one. Only a GRU has both."""
        return (bias[0], bias[1]) if len(bias.shape) == 2 else (bias, 0 * bias)

    def unroll(
        self,
        features: tf.Tensor,
        state: tf.Tensor,
        restarts: tf.Tensor | None,
        memory: tf.Tensor | None = None,
        burn_in: int = 0,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the outputs [T, B, size] and the state after each step, [T, B, state_size].

        features [T, B, F]; state [B, state_size]; restarts, bool [T, B], zeroes the state
        before a step, or sets it to that step's memory [T, B, state_size].
        burn_in: the first steps, into which no gradient flows.
        """
        kernel, recurrent, bias = map(tf.convert_to_tensor, self.cell.weights)
        input_bias, recurrent_bias = self.split_bias(bias)
        flat = tf.reshape(features, (-1, features.shape[2])) @ kernel + input_bias
        input_part = tf.reshape(flat, (features.shape[0], -1, flat.shape[1]))
        keeps = tf.ones_like(features[..., :1])
        if restarts is not None:
            keeps = tf.cast(~restarts, features.dtype)[..., None]
        recalled = None if memory is None or restarts is None else memory * (1 - keeps)

        def restarted(state: tf.Tensor, time: Any) -> tf.Tensor:
            """The state that a step starts from. Without a time, that of every step."""
            kept = state * (keeps if time is None else keeps[time])
            if recalled is None:
                return kept
            return kept + (recalled if time is None else recalled[time])

        if features.shape[0] == 1:
            previous = restarted(state, 0)
            recurrent_part = previous[:, : self.size] @ recurrent + recurrent_bias
            states = self._step(input_part[0], recurrent_part, previous)[None]
        else:
            scan = self._scan(state, keeps, restarted, burn_in)
            states = scan(input_part, recurrent, recurrent_bias)
        return states[..., : self.size], states

    def _step(
        self, input_part: tf.Tensor, recurrent_part: tf.Tensor, previous: tf.Tensor
    ) -> tf.Tensor:
        return tf.concat(self.step(input_part, recurrent_part, previous, tf), axis=1)

    def _scan(
        self, first: tf.Tensor, keeps: tf.Tensor, restarted: Callable[..., tf.Tensor], burn_in: int
    ) -> Callable[..., tf.Tensor]:
        """The loop over time, with its own backward pass.

        TensorFlow's would store every intermediate and add up a whole weight gradient at each
        step. This one carries only the state's gradient, and multiplies once after the loop.
        """
        size = self.size

        @tf.custom_gradient
        def scan(
            input_part: tf.Tensor, recurrent: tf.Tensor, bias: tf.Tensor
        ) -> tuple[tf.Tensor, Any]:
            def forward(state: tf.Tensor, time: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                previous = restarted(state, time)
                own = input_part[time]
                state = self._step(own, previous[:, :size] @ recurrent + bias, previous)
                return state, state

            states = _loop(forward, first, input_part.shape[0])

            def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
                previous = restarted(tf.concat([first[None], states[:-1]], 0), None)
                outputs = tf.reshape(previous[..., :size], (-1, size))
                recurrent_part = tf.reshape(outputs @ recurrent + bias, input_part.shape)
                transposed = tf.transpose(recurrent)

                def backward(carried: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                    time = input_part.shape[0] - 1 - count
                    inputs = [input_part[time], recurrent_part[time], previous[time]]
                    with tf.GradientTape() as tape:
                        tape.watch(inputs)
                        state = self._step(*inputs)
                    d_input, d_recurrent, d_state = tape.gradient(
                        state, inputs, carried + upstream[time]
                    )
                    d_output = tf.pad(
                        d_recurrent @ transposed, [[0, 0], [0, self.state_size - size]]
                    )
                    return (d_state + d_output) * keeps[time], tf.stack([d_input, d_recurrent])

                rows = _loop(backward, tf.zeros_like(first), input_part.shape[0] - burn_in)[::-1]
                if burn_in:
                    rows = tf.pad(rows, [[burn_in, 0], [0, 0], [0, 0], [0, 0]])
                d_recurrent = tf.reshape(rows[:, 1], (-1, input_part.shape[2]))
                d_kernel = tf.matmul(outputs, d_recurrent, transpose_a=True)
                return rows[:, 0], d_kernel, tf.reduce_sum(d_recurrent, 0)

            return states, gradient

        return scan


def _loop(
    body: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
    start: tf.Tensor,
    length: int,
) -> tf.Tensor:
    """Stacks the rows of `body(carried, index) -> (carried, row)`."""
    shapes = []

    def step(index: tf.Tensor, carried: tf.Tensor, rows: tf.TensorArray) -> tuple[Any, ...]:
        carried, row = body(carried, index)
        shapes.append(row.shape)
        return index + 1, carried, rows.write(index, row)

    state = tf.constant(0), start, tf.TensorArray(start.dtype, length)
    rows = tf.while_loop(lambda index, *_: index < length, step, state)[2].stack()
    return tf.ensure_shape(rows, (length, *shapes[0]))
