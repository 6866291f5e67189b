"""Takes out of pytest's own process the work that tiny networks do not repay, and the clock."""

import gc
import math
import os

import threadpoolctl

from tests.support import warm_processes
from tfrl.system import telemetry
from tfrl.system.processes import fork_server, parent
from tfrl.system.tensorflow_setup import import_tensorflow, take_over_process

FRESH_SPAWN = parent.spawn


def take_shortcuts():
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.update(telemetry.SWITCHES)  # Even for a developer who has switched some on.
    os.environ["TFRL_CACHE_DIR"] = "off"
    # Tiny networks take far longer to optimise than to run.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    os.environ["XLA_FLAGS"] = (
        "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
        "--xla_cpu_parallel_codegen_split_count=1"
    )
    # Workers are forked with NumPy loaded, too late for the variable that gives them one thread.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpoolctl.threadpool_limits(1, "blas")
    take_over_process()
    import_tensorflow(is_small=True)
    hurry_tensorflow()
    _run_operations_directly()
    _stop_the_clock()
    os.fsync = lambda descriptor: None  # No test cuts the power.

    warm_processes.remember_variables()
    parent.spawn = warm_processes.WITHOUT_TENSORFLOW.spawn
    fork_server.spawn = warm_processes.WITH_TENSORFLOW.spawn
    # Traced graphs are millions of lasting objects, which the collector would keep visiting.
    gc.set_threshold(50_000, 20, 20)


def hurry_tensorflow():
    import keras
    import tensorflow as tf

    from tfrl.algorithms.acting import agent

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    tf.debugging.disable_traceback_filtering()
    keras.config.disable_traceback_filtering()
    # Most tests skip tracing with --compilation=eager. They still act in NumPy, as users' runs do.
    agent.NUMPY_ACTING_MODES += ("eager",)


def _run_operations_directly():
    """Otherwise each new variable becomes a function, which costs more the more have been traced.

    TensorFlow must have started.
    """
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context

    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)


def _stop_the_clock():
    """Otherwise the machine's speed decides which updates a report averages, and which checkpoints
    draw. So reports come at checkpoints alone, and pictures at the first and the last.
    """
    from tfrl.training import monitor

    monitor.SECONDS_BETWEEN_REPORTS = monitor.SECONDS_BETWEEN_PICTURES = math.inf
