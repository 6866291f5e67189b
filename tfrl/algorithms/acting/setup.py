"""Chooses how TensorFlow runs an agent: its threads, its device and its compiler."""

from __future__ import annotations

from tfrl.algorithms.acting.compiler import Compiler
from tfrl.algorithms.config import LearningConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.plan import plan_network
from tfrl.system.lazy import tf
from tfrl.system.machine import core_count
from tfrl.system.tensorflow_setup import import_tensorflow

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
    mode = config.run.compilation
    if mode == "auto":
        # On a CPU, TensorFlow's own convolutions beat XLA's: see docs/performance.md.
        convolves = plan_network(config.network, spec.observations).has_convolutions
        mode = "graph" if convolves and not tf.config.get_visible_devices("GPU") else "xla"
    return Compiler(mode)
