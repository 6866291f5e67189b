"""Measures loading a table of 500,000 rows, and loading it with too little memory. Linux only.

python -m benchmarks.worlds.large_table
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS = 500_000
ENVIRONMENTS = 16
MOST_SECONDS, MOST_MEGABYTES = 10, 400
SPARE_MEGABYTES = (100, 700)
"""The address space that is left for the table, as under `ulimit -v`."""


def write(path: Path, is_german: bool) -> None:
    """Eight numbers, a category and a class in each row."""
    generator = random.Random(0)
    colours = ["red", "grün", "blue"] if is_german else ["red", "green", "blue"]
    with path.open("w", encoding="utf-8") as file:
        for row in range(-1, ROWS):
            cells = [f"{generator.gauss(0, 3):.6f}" for _ in range(8)]
            cells += [generator.choice(colours), generator.choice("ab")]
            line = ",".join(cells if row >= 0 else [*"stuvwxyz", "colour", "kind"])
            print(line.replace(",", ";").replace(".", ",") if is_german else line, file=file)


def load(path: str, spare_megabytes: int) -> None:
    """Runs in a process of its own, so that the peak of memory is this load's."""
    import psutil

    from tfrl.system.errors import UserError
    from tfrl.worlds.csv_classification import CsvClassification

    if spare_megabytes:
        limit = psutil.Process().memory_info().vms + spare_megabytes * 10**6
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    wall, cpu, outcome = time.perf_counter(), time.process_time(), "loaded"
    try:
        for _ in range(ENVIRONMENTS):
            CsvClassification(path)
    except UserError as error:
        outcome = str(error)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, peak, outcome]))


def measure(path: Path, spare_megabytes: int = 0) -> list:
    command = [sys.executable, __file__, str(path), str(spare_megabytes)]
    return json.loads(subprocess.check_output(command, timeout=300))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, is_german in (("decimal commas, accents", True), ("plain", False)):
            write(path, is_german)
            wall, cpu, peak, outcome = measure(path)
            is_met = outcome == "loaded" and wall < MOST_SECONDS and peak < MOST_MEGABYTES
            print(
                f"{name}, {path.stat().st_size / 1e6:.0f} MB, {ENVIRONMENTS} environments: "
                f"{wall:.1f} s, {cpu:.1f} s of CPU, {peak:.0f} MB; {'met' if is_met else 'MISSED'}"
            )
        for spare in SPARE_MEGABYTES:
            wall, _, _, outcome = measure(path, spare)
            print(f"{spare} MB to spare: after {wall:.1f} s, {outcome}")


if __name__ == "__main__":
    if sys.argv[1:]:
        load(sys.argv[1], int(sys.argv[2]))
    else:
        main()
