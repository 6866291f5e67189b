"""Imports that are put off."""

import subprocess
import sys

import pytest

from tfrl.system.stand_ins import deferred_imports


@pytest.mark.quick
def test_a_deferred_module_loads_when_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "dear_module.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with deferred_imports("dear_module", "sys"):
        import sys as loaded

        import dear_module
    assert loaded is sys and "dear_module" not in sys.modules
    assert dear_module.answer == sys.modules.pop("dear_module").answer == 42


def test_tensorflow_starts_without_the_tools_of_keras_which_still_work():
    script = """if True:
        import sys
        from tfrl.system.lazy import keras
        keras.layers
        assert not {"matplotlib", "scipy.signal", "sklearn"} & sys.modules.keys()
        assert callable(keras.visualization.plot_image_gallery)
        from keras.wrappers import SKLearnClassifier
        import scipy.signal
        assert scipy.signal.__file__
    """
    subprocess.run([sys.executable, "-c", script], check=True)
