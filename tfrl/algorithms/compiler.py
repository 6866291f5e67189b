"""Turns an agent's methods into graphs that take and return NumPy arrays.

Agents of one run differ only in their variables. So each function is traced and compiled once,
and other agents call that graph with their own variables in place of the captured ones.
"""

import collections
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl import compile_cache
from tfrl.errors import UserError
from tfrl.experience.arrays import flat_arrays, map_arrays


class _Trace(NamedTuple):
    graph: Any
    variables: Sequence[keras.Variable]
    blank_result: Any
    """Nested like the result: None for each output of the graph, and its empty arrays."""


class Compiler:
    def __init__(self, mode: str) -> None:
        """mode: xla, graph or eager."""
        self.mode = mode
        self.trace_counts: collections.Counter[str] = collections.Counter()
        self._traces: dict[Any, _Trace] = {}
        self._retried: set[Any] = set()
        self._lock = threading.Lock()

    def compile(
        self, name: str, function: Callable[..., Any], variables: Sequence[keras.Variable]
    ) -> Callable[..., Any]:
        """Functions of one name must be the same but for `variables`, which match in order.

        Arguments and results are arrays nested in tuples and dicts.
        """
        if self.mode == "eager":
            return lambda *arguments: map_arrays(
                np.array, function(*map_arrays(tf.convert_to_tensor, arguments))
            )
        bound: dict[Any, tuple[_Trace, list[tf.Tensor]]] = {}

        def call(*arguments: Any) -> Any:
            arrays = flat_arrays(arguments)
            shapes = tuple(array.shape for array in arrays)
            if shapes in bound:
                return _run(*bound[shapes], arrays)
            while True:
                trace = self._trace((name, shapes), function, variables, arguments)
                bound[shapes] = trace, _captures(trace, variables)
                try:
                    return _run(*bound[shapes], arrays)  # The first call compiles.
                except tf.errors.OpError as error:
                    if self.mode != "xla":
                        raise
                    self._forget(name, shapes, trace, error)

        return call

    def _forget(self, name: str, shapes: Any, trace: _Trace, error: tf.errors.OpError) -> None:
        """A damaged cache entry fails as a bad graph does, so each graph gets one more try."""
        with self._lock:
            if self._traces.get((name, shapes)) is not trace:
                return  # Another thread met the failure first.
            if (name, shapes) in self._retried or not compile_cache.clear():
                raise UserError(
                    f"XLA cannot compile the {name}. Try --compilation=graph. "
                    + " ".join(error.message.split())[:300]
                ) from error
            self._retried.add((name, shapes))
            del self._traces[name, shapes]

    def _trace(
        self,
        key: tuple[str, Any],
        function: Callable[..., Any],
        variables: Sequence[keras.Variable],
        arguments: tuple[Any, ...],
    ) -> _Trace:
        blanks = []

        def flat_function(*tensors: tf.Tensor) -> list[tf.Tensor]:
            remaining = iter(tensors)
            given = map_arrays(lambda x: next(remaining) if x.size else tf.constant(x), arguments)
            result = function(*given)
            blanks.append(map_arrays(_blank, result))
            return [each for each in flat_arrays(result) if _blank(each) is None]

        flat_function.__name__ = key[0]
        with self._lock:
            if key not in self._traces:
                arrays = [each for each in flat_arrays(arguments) if each.size]
                specs = [tf.TensorSpec(each.shape, each.dtype) for each in arrays]
                compiled = tf.function(
                    flat_function, jit_compile=self.mode == "xla", autograph=False
                )
                graph = compiled.get_concrete_function(*specs)
                self._traces[key] = _Trace(graph, variables, blanks[-1])
                self.trace_counts[key[0]] += 1
            return self._traces[key]


def _blank(tensor: tf.Tensor) -> np.ndarray | None:
    """Unused features leave many empty arrays, which cost as much to pass as full ones."""
    is_empty = tensor.shape.num_elements() == 0
    return np.empty(tensor.shape, tensor.dtype.as_numpy_dtype) if is_empty else None


def _run(trace: _Trace, captures: list[tf.Tensor], arrays: list[Any]) -> Any:
    with tf.device("CPU:0"):  # Without a device, each conversion runs an op to find one.
        tensors = [tf.constant(each) for each in arrays if each.size]
    # The flat call skips tf.function's argument matching, which outlasts a small graph.
    results = iter(trace.graph.inference_fn.call_flat(*tensors, *captures) or ())
    return map_arrays(
        lambda blank: np.asarray(next(results).numpy()) if blank is None else blank,
        trace.blank_result,
    )


def _captures(trace: _Trace, variables: Sequence[keras.Variable]) -> list[tf.Tensor]:
    own = {
        id(traced.value.handle): variable.value.handle
        for traced, variable in zip(trace.variables, variables, strict=True)
    }
    return [own.get(id(captured), captured) for captured in trace.graph.captured_inputs]
