"""Imports TensorFlow quietly, and sets up its threads, its device and its compile cache."""

import functools
import gc
import logging
import os
import threading

from tfrl.system import compile_cache
from tfrl.system.errors import UserError
from tfrl.system.installing import install_command
from tfrl.system.messages import log, without_tensorflow_noise
from tfrl.system.stand_ins import deferred_imports
from tfrl.system.watchdog import paused_garbage_collection

NVIDIA_DRIVER = "/dev/nvidiactl"
_UNUSED = (
    "keras.src.visualization",
    "keras.visualization",
    "keras.wrappers",
    "scipy.io.wavfile",
    "scipy.signal",
)
"""Keras's tools for plots, scikit-learn and audio, which would take a third of the import."""

_has_started, _owns_process = threading.Event(), threading.Event()
_is_device_claimed = threading.Event()


def take_over_process() -> None:
    """Permits process-wide settings, which suit a command but would surprise a Python caller."""
    _owns_process.set()
    # By default oneDNN needs AVX-512, but its convolutions are quicker with AVX2 too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def owns_process() -> bool:
    return _owns_process.is_set()


def claim_device(device: str) -> None:
    """Applies a command's --device before an environment can start TensorFlow on another one."""
    _is_device_claimed.set()
    if device.lower() != "auto":
        import_modules()
        with without_tensorflow_noise():
            _choose_device(device.lower())


def is_device_claimed() -> bool:
    """Whether this process has trained or tested, as an environment's subprocess never does."""
    return _is_device_claimed.is_set()


def import_tensorflow(is_small: bool = False, device: str = "auto", thread_count: int = 1) -> None:
    """Imports TensorFlow and sets up its threads and device.

    The first call in a process decides, and the user's own environment variables win.
    is_small: the network's operations take less time than dispatch to a thread pool or a GPU.
    """
    device = device.lower()
    if _has_started.is_set():
        _choose_device(device)
        return
    if _owns_process.is_set() and is_small and device in ("auto", "cpu"):
        device = "cpu"
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "-1")
        # XLA still computes in this pool, so each training thread needs a place in it.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(thread_count))
    import_modules()
    with without_tensorflow_noise():
        import tensorflow as tf

        _choose_device(device)
        tf.constant(0)  # The first tensor sets up devices, which also prints.
    if device == "auto" and not is_small and (advice := _unused_gpu()):
        log.warning(f"TensorFlow computes on the CPU.{advice}")
    _has_started.set()


@functools.cache
def import_modules() -> None:
    """Imports TensorFlow without starting any threads, so the process may still fork."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Else it takes all the memory.
    compile_cache.enable()
    # The collector would keep visiting the import's million lasting objects.
    with without_tensorflow_noise(), paused_garbage_collection(), deferred_imports(*_UNUSED):
        import tensorflow as tf

        if _owns_process.is_set():
            tf.get_logger().setLevel(logging.ERROR)
            gc.freeze()


def _choose_device(device: str) -> None:
    """Hides the other GPUs, since TensorFlow places everything on the first visible one."""
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    index = int(device.partition(":")[2] or 0)
    if device.startswith("gpu") and index >= len(gpus):
        advice = _unused_gpu() or " Use --device=auto."
        raise UserError(f"--device={device}: TensorFlow sees {len(gpus)} GPUs.{advice}")
    if gpus and device != "auto":
        try:
            tf.config.set_visible_devices([] if device == "cpu" else [gpus[index]], "GPU")
        except RuntimeError:
            log.warning(f"--device={device} is ignored: TensorFlow has already chosen its devices.")


def _unused_gpu() -> str:
    """Advice for a machine with an NVIDIA driver whose GPU TensorFlow does not see; else empty."""
    import tensorflow as tf

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or not os.path.exists(NVIDIA_DRIVER) or tf.config.list_physical_devices("GPU"):
        return ""
    return (
        " This machine has an NVIDIA GPU that it cannot use, most likely for lack of the CUDA "
        f"libraries. Run: {install_command('gpu')}"
    )
