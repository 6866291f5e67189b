"""How TensorFlow is started."""

import os
import threading

import pytest

from tfrl.system import tensorflow_setup
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


@pytest.mark.quick
def test_a_gpu_that_tensorflow_cannot_use_is_mentioned(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(tensorflow_setup, "NVIDIA_DRIVER", tmp_path)
    warnings = []
    monkeypatch.setattr(tensorflow_setup.log, "warning", warnings.append)
    for is_small in True, False:
        monkeypatch.setattr(tensorflow_setup, "_has_started", threading.Event())
        tensorflow_setup.import_tensorflow(is_small)
        assert ("[and-cuda]" in "".join(warnings)) != is_small
    with pytest.raises(UserError, match=r"\[and-cuda\]"):
        tensorflow_setup.import_tensorflow(device="gpu")
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
