"""Ray's workers get the files that a run names, and none that may hold a secret."""

import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tfrl.execution.cluster.code_bundle import pack
from tfrl.runs.settings.resolve import resolve

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("arguments", "extra", "sent"),
    [
        *(
            ({"decimal": text}, (), [])
            for text in (".", "..", "/", "~", "./", "data/..", "../work")
        ),
        ({"data_dir": "."}, (), []),
        ({"mode": "data", "suffix": ".env", "skip": [".git"]}, (), []),
        ({"folder": "data"}, (), ["data/a.csv"]),
        ({"levels": ["./data"]}, (), ["data/a.csv"]),
        ({"table": "notes.txt", "env_file": ".env"}, (), [".env", "notes.txt"]),
        ({}, (".",), ["data/a.csv", "notes.txt"]),
        ({}, ("data/.netrc",), ["data/.netrc"]),
    ],
)
def test_workers_get_only_the_files_that_are_named(tmp_path, monkeypatch, arguments, extra, sent):
    work = tmp_path / "work"
    names = [".env", ".git/config", "notes.txt", "data/a.csv", "data/.netrc", "data/.git/HEAD"]
    for name in (*names, "../beside.txt"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("")
    monkeypatch.chdir(work)
    files = pack(resolve({"env_kwargs": arguments}).config, extra).files
    assert sorted(os.path.relpath(x) for x in files if x.startswith(str(tmp_path))) == sent


def test_hidden_code_beside_the_users_is_not_sent(tmp_path):
    for name in ("__init__.py", "world.py", "inner/rules.py", ".keys.py", ".venv/site.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("")
    files = pack(resolve({"env_type": f"{tmp_path}/world.py:World"}).config, ()).files
    sent = sorted(Path(each).name for each in files if each.startswith(str(tmp_path)))
    assert sent == ["__init__.py", "rules.py", "world.py"]


@pytest.mark.parametrize(("is_the_users", "sent"), [(False, []), (True, ["made.py", "other.py"])])
def test_a_generated_module_does_not_send_the_temporary_folder(
    tmp_path, monkeypatch, is_the_users, sent
):
    for name in ("made.py", "other.py"):
        (tmp_path / name).write_text("")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setitem(sys.modules, "made", SimpleNamespace(__file__=str(tmp_path / "made.py")))
    if is_the_users:
        monkeypatch.syspath_prepend(tmp_path)
    files = pack(resolve({}).config, ()).files
    assert sorted(Path(each).name for each in files if each.startswith(str(tmp_path))) == sent
