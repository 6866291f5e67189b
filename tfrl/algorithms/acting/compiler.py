"""How TensorFlow runs an agent: its threads, its device, and graphs on NumPy arrays.

Agents of one run differ only in their variables. So each function is traced and compiled once,
and other agents call that graph with their own variables in place of the captured ones.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optree
from optree import tree_leaves, tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.layers.dense import cpu_products
from tfrl.networks.plan import plan_network
from tfrl.networks.variables import tf_variable
from tfrl.spaces.entities import EntityLayout
from tfrl.spaces.padding import Padding
from tfrl.system import compile_cache
from tfrl.system.errors import UserError
from tfrl.system.lazy import keras, tf
from tfrl.system.machine import core_count, has_bfloat16
from tfrl.system.tensorflow_setup import import_tensorflow

_MANY_POLICIES = 8
"""From here on, XLA takes long to compile and is then no quicker."""
_WIDE_MINIBATCH = 1024
_LARGE_PRODUCT = 256**3
"""Multiplications in one layer's matrix product, from which a second thread pays."""


def load_tensorflow(config: LearningConfig, spec: EnvironmentSpec) -> None:
    """Imports TensorFlow with the threads and the device that suit this network."""
    is_small = plan_network(config.network, spec.observations).is_small
    import_tensorflow(is_small, config.run.device, computing_threads(config))


def computing_threads(config: LearningConfig) -> int:
    """TensorFlow's pool size for a small network. Large products or recurrence double it."""
    batches, run = config.batches, config.run
    whole = batches.batch_size * (batches.big_batch_size or run.environment_count)
    is_wide = min(batches.minibatch_size or whole, whole) >= _WIDE_MINIBATCH
    if config.is_off_policy:  # Its minibatches come from the store, and fill most of its time.
        width = max(config.network.hidden_sizes or (0,))
        is_wide |= (batches.minibatch_size or whole) * width**2 >= _LARGE_PRODUCT
    is_divisible = is_wide or config.network.network_has_internal_state
    wanted = 2 * run.thread_count if is_divisible else run.thread_count
    return max(run.thread_count, min(core_count(), wanted))


def make_compiler(config: LearningConfig, spec: EnvironmentSpec) -> Compiler:
    mode, is_on_cpu = config.run.compilation, not tf.config.get_visible_devices("GPU")
    if mode == "auto":
        # On a CPU, TensorFlow's own convolutions beat XLA's: see docs/performance.md.
        convolves = plan_network(config.network, spec.observations).has_convolutions
        has_many_policies = len(spec.policy_names) >= _MANY_POLICIES
        mode = "graph" if (convolves or has_many_policies) and is_on_cpu else "xla"
    product_type = _product_type(config) if mode == "xla" and is_on_cpu else None
    return Compiler(mode, product_type, spec.observations.layouts)


def _product_type(config: LearningConfig) -> str:
    wanted, own = config.run.product_type, config.network.parameters_type
    rounds = wanted == "bfloat16" or (wanted == "auto" and has_bfloat16())
    return "bfloat16" if rounds and own == "float32" else own


class _Trace(NamedTuple):
    graph: Any
    variables: Sequence[keras.Variable]
    empty_leaves: list[np.ndarray | None]
    """The result's leaves: None for each output of the graph, or an empty array that it omits."""
    structure: optree.PyTreeSpec


class Compiler:
    """Traces each function once for each input shape, and shares the graph among agents."""

    def __init__(
        self,
        mode: str,
        product_type: str | None = None,
        layouts: Mapping[str, EntityLayout] | None = None,
    ) -> None:
        """mode: xla, graph or eager. product_type: given under XLA on a CPU.

        layouts: of the observation's sets, which it pads on their way into a graph.
        """
        self.mode, self.product_type, self._layouts = mode, product_type, layouts
        self.trace_counts: collections.Counter[str] = collections.Counter()
        self._traces: dict[Any, _Trace] = {}
        self._retried: set[Any] = set()
        self._lock = threading.Lock()

    def compile(
        self,
        name: str,
        function: Callable[..., Any],
        variables: Sequence[keras.Variable],
        substitutes: Sequence[tf.Variable] | None = None,
    ) -> Callable[..., Any]:
        """Wraps `function` for NumPy. Functions of one name may differ only in `variables`, which
        must match in order.

        Arguments and results are arrays nested in tuples and dicts. With `substitutes`, the graph
        uses those in place of `variables`.
        """
        compiled = self._compile(name, function, variables, substitutes)
        if not self._layouts:
            return compiled
        pad = Padding(self._layouts)
        return lambda *arguments: compiled(*pad(arguments))

    def _compile(
        self,
        name: str,
        function: Callable[..., Any],
        variables: Sequence[keras.Variable],
        substitutes: Sequence[tf.Variable] | None,
    ) -> Callable[..., Any]:
        if self.mode == "eager":
            return lambda *arguments: tree_map(
                np.array, function(*tree_map(tf.convert_to_tensor, arguments))
            )
        bound: dict[Any, tuple[_Trace, list[tf.Tensor]]] = {}

        def call(*arguments: Any) -> Any:
            arrays = tree_leaves(arguments)
            shapes = tuple(array.shape for array in arrays)
            if shapes in bound:
                return _run(*bound[shapes], arrays)
            while True:
                trace = self._trace((name, shapes), function, variables, arguments)
                bound[shapes] = trace, _captures(trace, substitutes or variables)
                try:
                    return _run(*bound[shapes], arrays)  # The first call compiles.
                except tf.errors.OpError as error:
                    if self.mode != "xla":
                        raise
                    self._prepare_retry(name, shapes, trace, error)

        return call

    def _prepare_retry(
        self, name: str, shapes: Any, trace: _Trace, error: tf.errors.OpError
    ) -> None:
        """Allows one retry on a cleared cache, since a damaged entry fails like a bad graph."""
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
        layouts = []

        def flat_function(*tensors: tf.Tensor) -> list[tf.Tensor]:
            remaining = iter(tensors)
            given = tree_map(lambda x: next(remaining) if x.size else tf.constant(x), arguments)
            with cpu_products(self.product_type):
                result = function(*given)
            leaves, structure = optree.tree_flatten(result)
            layouts.append(([_empty_array(each) for each in leaves], structure))
            return [each for each in leaves if _empty_array(each) is None]

        flat_function.__name__ = key[0]
        with self._lock:
            if key not in self._traces:
                arrays = [each for each in tree_leaves(arguments) if each.size]
                specs = [tf.TensorSpec(each.shape, each.dtype) for each in arrays]
                compiled = tf.function(
                    flat_function, jit_compile=self.mode == "xla", autograph=False
                )
                with compile_cache.repeatable_names():
                    graph = compiled.get_concrete_function(*specs)
                self._traces[key] = _Trace(graph, variables, *layouts[-1])
                self.trace_counts[key[0]] += 1
            return self._traces[key]


def _empty_array(tensor: tf.Tensor) -> np.ndarray | None:
    """An array for an empty tensor, else None. Passing empty ones costs as much as full ones."""
    is_empty = tensor.shape.num_elements() == 0
    return np.empty(tensor.shape, tensor.dtype.as_numpy_dtype) if is_empty else None


def _run(trace: _Trace, captures: list[tf.Tensor], arrays: list[Any]) -> Any:
    with tf.device("CPU:0"):  # Without a device, each conversion runs an op to find one.
        tensors = [tf.constant(each) for each in arrays if each.size]
    # The flat call skips tf.function's argument matching, which takes longer than a small graph.
    results = iter(trace.graph.inference_fn.call_flat(*tensors, *captures) or ())
    return trace.structure.unflatten(
        [np.asarray(next(results).numpy()) if each is None else each for each in trace.empty_leaves]
    )


def _captures(trace: _Trace, variables: Sequence[keras.Variable]) -> list[tf.Tensor]:
    """The graph's captured inputs, with the traced variables replaced by these."""
    own = {
        id(tf_variable(traced).handle): tf_variable(variable).handle
        for traced, variable in zip(trace.variables, variables, strict=True)
    }
    return [own.get(id(captured), captured) for captured in trace.graph.captured_inputs]


Packed = dict[tuple[str, ...], Any]
"""Named scalars as one vector, keyed by all their names. Each array that enters or leaves a graph
costs time.
"""


def pack_scalars(scalars: Mapping[str, Any], stack: Callable[[list[Any]], Any]) -> Packed:
    """Packs named scalars. stack: `np.array` outside a graph, `tf.stack` inside."""
    return {tuple(scalars): stack(list(scalars.values()))} if scalars else {}


def unpack_scalars(packed: Packed) -> dict[str, float]:
    """Converts packed scalars back to floats by name, outside a graph."""
    return {
        k: v
        for names, vector in packed.items()
        for k, v in zip(names, vector.tolist(), strict=True)
    }
