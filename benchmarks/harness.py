"""Runs tfrl as users do, each command in a process of its own, and installs its peers."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEER_INSTALLS = {
    "sb3": [
        ["torch==2.13.0"],
        ["stable-baselines3", "sb3-contrib", "ale-py", "opencv-python-headless"],
        ["gymnasium[box2d,mujoco]", "minigrid", "onnx"],
        ["pettingzoo", "mpe2", "supersuit"],
    ],
    "sbx": [["torch==2.13.0"], ["sbx-rl"], ["gymnasium[box2d,mujoco]"]],
    "rejax": [["rejax", "gymnax<1"]],
    "d3rlpy": [["torch==2.13.0"], ["d3rlpy"], ["mujoco", "imageio"]],
    "sample_factory": [["torch==2.13.0", "sample-factory"]],
}


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int


def arguments_of(flags: dict) -> list[str]:
    return [f"--{k}={json.dumps(v) if isinstance(v, dict) else v}" for k, v in flags.items()]


def tfrl(command: str, flags: dict, variables: dict[str, str] | None = None) -> Finished:
    arguments, start = arguments_of(flags), time.perf_counter()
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


def peer_python(peer: str) -> Path:
    folder = ROOT / "benchmarks/.peers" / peer
    installed, wanted = folder / "installed", json.dumps(PEER_INSTALLS[peer])
    if not installed.exists() or installed.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in PEER_INSTALLS[peer]:
            subprocess.run(
                [folder / "bin/python", "-m", "pip", "install", "-q", *packages], check=True
            )
        installed.write_text(wanted)
    return folder / "bin/python"
