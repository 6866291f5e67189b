"""XLA's cache in a folder with an awkward name."""

import os
import shlex

import pytest

from tfrl.system import compile_cache

pytestmark = pytest.mark.quick


def test_xla_caches_in_a_folder_with_backslashes_and_quotes(tmp_path, monkeypatch):
    root = tmp_path / 'a\\\\b\\ "c" [d]'
    monkeypatch.setenv("TFRL_CACHE_DIR", str(root))
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    compile_cache.enable()
    (flag,) = shlex.split(os.environ["TF_XLA_FLAGS"])  # XLA reads double quotes as a shell does.
    (folder,) = root.iterdir()
    assert flag.partition("=")[2] == str(folder)
    (folder / "xla_compile_cache_1.pb").touch()
    assert compile_cache.clear() and not list(folder.iterdir())
