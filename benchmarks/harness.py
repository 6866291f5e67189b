"""Runs tfrl as users do: each command in a process of its own."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int


def tfrl(command: str, flags: dict, variables: dict[str, str] | None = None) -> Finished:
    arguments = [f"--{k}={json.dumps(v) if isinstance(v, dict) else v}" for k, v in flags.items()]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, ROOT / f"{command}.py", *arguments],
        stdout=subprocess.DEVNULL,
        env=os.environ | (variables or {}),
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command}.py {' '.join(arguments)} failed.")
    return Finished(time.perf_counter() - start, usage.ru_maxrss * 1024)


def lines_of(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def tested(folder: Path) -> dict:
    """The statistics of a default test of the run's last checkpoint."""
    tfrl("test", {"log_dir": folder, "show_episodes": "none"})
    return lines_of(folder / "test_statistics.log")[-1]
