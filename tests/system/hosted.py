"""Objects for child processes to host. Importing them must stay cheap."""

import os
import socket
import subprocess
import sys
import threading
import time

from tfrl.system.errors import UserError
from tfrl.system.messages import log
from tfrl.system.processes import child


class Servant:
    def __init__(self, farewell=None):
        """farewell: a file that `close` writes."""
        self._farewell = farewell
        self._is_stopped = threading.Event()

    def echo(self, value):
        return value

    def pid(self):
        return os.getpid()

    def has_imported(self, module):
        return module in sys.modules

    def talk(self):
        print("printed", flush=True)
        log.warning("first line\nsecond line")
        return sys.stdin.read()

    def log_from_threads(self, thread_count, size):
        threads = [
            threading.Thread(target=log.warning, args=(f"{number} " * size,))
            for number in range(thread_count)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def ask(self, question):
        return child.ask_parent(question)

    def refuse(self):
        raise UserError("Not like that.")

    def divide(self, divisor):
        return 1 / divisor

    def exit(self, status):
        os._exit(status)

    def exit_within_a_message(self):
        with socket.socket(fileno=child._parent[0].fileno()) as raw:
            raw.sendall((1000).to_bytes(4, "big") + b"a part")
        os._exit(5)

    def start_simulator(self):
        return subprocess.Popen(["sleep", "3600"], close_fds=False).pid

    def hang(self):
        time.sleep(3600)

    def work_until_stopped(self):
        child.ask_parent("It has begun.")
        return self._is_stopped.wait(60)

    def stop(self):
        self._is_stopped.set()

    def close(self):
        if self._farewell:
            self._farewell.write_text("closed")


class HastyServant(Servant):
    seconds_to_close = 0
