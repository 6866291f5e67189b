"""A process whose environment never gives the interpreter back."""

import subprocess
import sys


def test_a_worker_that_native_code_has_frozen_exits():
    script = "import ctypes, time, tfrl.system.watchdog as w; w._SECONDS_OF_GRACE = 0;"
    script += "w.exit_if_gil_is_stuck(1.5); time.sleep(0.5); ctypes.PyDLL(None).sleep(100)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.returncode == 1 and b"Timeout" in done.stderr
