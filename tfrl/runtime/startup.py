"""Imports TensorFlow without its start-up messages."""

import contextlib
import gc
import logging
import os
import sys
import tempfile
from collections.abc import Iterator


def import_tensorflow(on_calling_threads: bool = False) -> None:
    """on_calling_threads: for small networks, whose operations are quicker than a hand-over to
    TensorFlow's thread pools. The user's own environment variables win.
    """
    if "tensorflow" in sys.modules:
        return
    if on_calling_threads:
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "-1")
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with _standard_error_held_back(), _without_garbage_collection():
        import tensorflow as tf

        tf.get_logger().setLevel(logging.ERROR)
        tf.constant(0)  # The first tensor sets up devices, which also prints.
        import tensorflow_probability as tfp

        tfp.distributions.Normal  # noqa: B018 (it loads on first use)


@contextlib.contextmanager
def _standard_error_held_back() -> Iterator[None]:
    """Some messages come from C++ before any log level applies. They are shown on failure."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The import makes a million objects that live for ever. Each collection would visit them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
