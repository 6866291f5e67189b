"""Imports TensorFlow without its start-up messages."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator


def import_tensorflow() -> None:
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with _standard_error_held_back():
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
