"""What tfrl's own fork server saves, and why the standard library's cannot take its place.

python -m benchmarks.system.processes
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tfrl.system.processes.fork_server import ForkServer
from tfrl.system.processes.parent import ChildProcess, Launcher
from tfrl.system.tensorflow_setup import import_modules

UNGUARDED_SCRIPT = """
import multiprocessing
print("The script runs.", flush=True)
child = multiprocessing.get_context("forkserver").Process(target=int)
child.start()
child.join()
print(f"Its child ends with status {child.exitcode}.")
"""


def seconds_until_tensorflow_is_imported(launcher: Launcher | None) -> float:
    start = time.perf_counter()
    with contextlib.closing(ChildProcess(import_modules, launcher=launcher)) as child:
        child.call("__bool__")
        return time.perf_counter() - start


def seconds_per_call(size: int, count: int) -> float:
    """The median for a call that returns this many bytes, awaited as an environment's step is."""
    seconds = []
    with contextlib.closing(ChildProcess(bytearray, size)) as child:
        for _ in range(count):
            start = time.perf_counter()
            child.send("copy")
            child.has_answered(1)
            child.receive()
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def with_the_standard_fork_server() -> str:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(UNGUARDED_SCRIPT)
        output = subprocess.run([sys.executable, script], capture_output=True, text=True).stdout
    return " ".join(output.splitlines())


def main() -> None:
    print("Seconds until a child has TensorFlow")
    print(f"  in a fresh interpreter  {seconds_until_tensorflow_is_imported(None):.3f}")
    with contextlib.closing(ForkServer()) as server:
        first, *later = (seconds_until_tensorflow_is_imported(server.launch) for _ in range(6))
    print(f"  the server's first      {first:.3f}")
    print(f"  each later one          {statistics.median(later):.3f}")
    print("Microseconds for a call")
    for size, count in (100, 5000), (100_000, 1000), (10_000_000, 20):
        print(f"  {size:>10,} bytes  {seconds_per_call(size, count) * 1e6:,.0f}")
    print(f"Without a __main__ guard, under multiprocessing: {with_the_standard_fork_server()}")


if __name__ == "__main__":
    main()
