"""The installed package, in a new interpreter and with none of the tests' shortcuts."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.rig import (
    QUICK,
    ROOT,
    users_variables,
)

SCRIPT = "tests/commands/users_program.py"


def test_the_wheel_holds_the_package_alone_and_trains_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "tfrl", source / "tfrl")
    for path in (*ROOT.glob("*.py"), ROOT / "pyproject.toml", ROOT / "README.md"):
        shutil.copy(path, source)
    build = ["-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", source]
    subprocess.run([sys.executable, *build], check=True, capture_output=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"tfrl"}
        archive.extractall(site)
    shutil.rmtree(source)

    for name in ("examples/custom_algorithm.py", "examples/kl_penalty.py", SCRIPT):
        shutil.copy(ROOT / name, tmp_path)
    variables = {"PYTHONPATH": f"{site}:{ROOT}", "TFRL_CACHE_DIR": str(tmp_path / "a cache")}
    done = subprocess.run(
        [sys.executable, Path(SCRIPT).name, json.dumps(QUICK)],
        cwd=tmp_path,
        env=users_variables() | variables,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "")
