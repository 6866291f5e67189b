"""Plants each fault of planted_faults.toml in a copy of the tree, and checks that a test fails.

python benchmarks/planted_faults.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from harness import ROOT

TESTS_FAILED = 1
"""pytest's status. A test that no longer exists gives another."""


def outcome(tree: Path, fault: dict[str, str]) -> str:
    path = tree / fault["file"]
    sound = path.read_text() if path.exists() else ""
    if sound.count(fault["right"]) != 1:
        return "outdated"
    path.write_text(sound.replace(fault["right"], fault["wrong"]))
    variables = os.environ | {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "-x", fault["test"]]
    status = subprocess.run(command, cwd=tree, env=variables, capture_output=True).returncode
    path.write_text(sound)
    return {0: "missed", TESTS_FAILED: "caught"}.get(status, "outdated")


def main() -> None:
    faults = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["faults"]
    caught = 0
    with tempfile.TemporaryDirectory() as scratch:
        left_out = shutil.ignore_patterns(".*", "__pycache__", "logs")
        tree = shutil.copytree(ROOT, Path(scratch, "tree"), ignore=left_out)
        for fault in faults:
            result = outcome(tree, fault)
            caught += result == "caught"
            print(f"{result}: {fault['what']}", flush=True)
    print(f"{caught} of {len(faults)} were caught.")
    sys.exit(caught != len(faults))


if __name__ == "__main__":
    main()
