"""Compiled loops that stack the results of their steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tfrl.system.lazy import tf

Tensors = dict[str, Any]


def repeat(
    count: int,
    step: Callable[[tf.Tensor], Tensors],
    dtype: str,
    stops: Callable[[Tensors], tf.Tensor | None] = lambda _: None,
) -> Tensors:
    """Calls `step(index)` in a loop, and stacks each of its results as [count, ...].

    stops: whether a step with these results is the last. The rows after it are NaN.
    """
    shapes: dict[str, tf.TensorShape] = {}
    may_stop = False

    # One packed row for each step costs less than an array for each name.
    def packed_step(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        nonlocal may_stop
        results = step(index)
        shapes.update({name: each.shape for name, each in results.items()})
        row = tf.concat([tf.reshape(results[name], [-1]) for name in shapes], 0)
        may_stop = (is_last := stops(results)) is not None
        return tf.where(is_last, count, index + 1) if may_stop else index + 1, row

    # Traced beforehand, since XLA translates a loop twice if it must find out the rows' shape.
    run, row_shape = packed_step, None
    if not tf.executing_eagerly():
        function = tf.function(packed_step, autograph=False)
        run = traced = function.get_concrete_function(tf.TensorSpec((), tf.int32))
        row_shape = traced.output_shapes[1]

    def body(index: tf.Tensor, _: tf.Tensor, rows: tf.TensorArray) -> tuple[Any, ...]:
        following, row = run(index)
        return following, index + 1, rows.write(index, row)

    start = tf.constant(0), tf.constant(0), tf.TensorArray(dtype, count, element_shape=row_shape)
    _, done, written = tf.while_loop(lambda index, *_: index < count, body, start)
    rows = written.stack()
    if may_stop:
        rows = tf.where(tf.range(count)[:, None] < done, rows, tf.constant(math.nan, dtype))
    columns = tf.split(rows, [each.num_elements() for each in shapes.values()], axis=1)
    return {
        name: tf.reshape(column, (count, *shape))
        for (name, shape), column in zip(shapes.items(), columns, strict=True)
    }


def scan(step: Any, state: Any, inputs: Any, count: tf.Tensor) -> Any:
    """Runs a concrete function on the first `count` rows of inputs [N, ...].

    `step(state, row)` returns a tuple that begins with the next state. The result is that tuple,
    stacked as [N, ...], of which only the first `count` rows are set.
    """
    length, layout = tf.nest.flatten(inputs)[0].shape[0], step.structured_outputs

    def body(index: tf.Tensor, state: Any, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        results = step(state, tf.nest.map_structure(lambda each: each[index], inputs))
        pairs = zip(arrays, tf.nest.flatten(results), strict=True)
        return index + 1, results[0], [array.write(index, each) for array, each in pairs]

    leaves = tf.nest.flatten(layout)
    empty = [tf.TensorArray(each.dtype, length, element_shape=each.shape) for each in leaves]
    arrays = tf.while_loop(lambda index, *_: index < count, body, (tf.constant(0), state, empty))[2]
    return tf.nest.pack_sequence_as(layout, [each.stack() for each in arrays])
