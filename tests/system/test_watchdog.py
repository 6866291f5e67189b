"""The watchdog's sampling, and a process whose environment never gives the interpreter back."""

import gc
import subprocess
import sys
import threading

from tfrl.system.watchdog import Watchdog


def test_no_collection_runs_while_other_threads_frames_are_read(monkeypatch):
    current_frames, seen, has_looked = sys._current_frames, [], threading.Event()

    def look():
        seen.append(gc.isenabled())
        has_looked.set()
        return current_frames()

    monkeypatch.setattr(sys, "_current_frames", look)
    with Watchdog(60, threading.Event(), threading.Event(), print):
        assert has_looked.wait(60)
    assert not seen[0] and gc.isenabled()


def test_a_worker_that_native_code_has_frozen_exits():
    script = "import ctypes, time, tfrl.system.watchdog as w; w._SECONDS_OF_GRACE = 0;"
    script += "w.exit_if_gil_is_stuck(1.5); time.sleep(0.5); ctypes.PyDLL(None).sleep(100)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.returncode == 1 and b"Timeout" in done.stderr
