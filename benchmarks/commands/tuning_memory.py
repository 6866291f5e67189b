"""Prints the memory of this process and its children after each of 30 Optuna trials. Linux only.

python -m benchmarks.commands.tuning_memory
"""

import os
import runpy
import tempfile
from pathlib import Path

import optuna

import tfrl
from benchmarks.harness import ROOT

TRIALS = 30
SETTLED = 5
"""The first trials load modules and fill TensorFlow's pools."""

if __name__ == "__main__":
    megabytes, train = [], tfrl.train

    def measured(*arguments, **keywords):
        result = train(*arguments, **keywords)
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        sizes = (Path(f"/proc/{each}/statm").read_text() for each in ("self", *children))
        pages = sum(int(each.split()[1]) for each in sizes)
        megabytes.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
        print(f"trial {len(megabytes)}: {megabytes[-1]:,.0f} MB", flush=True)
        return result

    tfrl.train = measured
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        tune = runpy.run_path(str(ROOT / "examples/tune.py"))["tune"]
        tune("CartPole-v1", {"max_timestep": 10_000}, TRIALS, f"{folder}/tuned.toml")
    growth = megabytes[-1] / megabytes[SETTLED - 1] - 1
    print(f"From trial {SETTLED} to {TRIALS}: {growth:+.1%}; {'met' if growth < 0.1 else 'MISSED'}")
