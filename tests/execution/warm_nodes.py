"""Ray nodes whose actors are forked with TensorFlow imported, which saves seconds for each."""

import contextlib
import json
import select
import socket
import threading

import psutil

from tests.execution import ray_relay
from tests.support.ray_nodes import Nodes
from tests.support.warm_processes import start_python

# The warm server has pytest's own shortcuts, so an actor computes exactly what a thread there does.
WORKER = """
import runpy
runpy.run_module("ray._private.workers.default_worker", run_name="__main__")
"""

SETTINGS = {
    # By default, Ray counts a node that refuses its connections as alive for up to a minute.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    # `ray.init` would wait for those workers with the GIL held, which the relays' threads need.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}


class WarmNodes(Nodes):
    def kill_workers(self, node):
        for process in self.family(node):
            with contextlib.suppress(psutil.Error):
                if ray_relay.__file__ in process.cmdline():
                    process.kill()

    def _start(self, **options):
        address = str(self.folder / "relay")
        if not self.processes:
            self._relays = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            self._relays.bind(address)
            self._relays.listen()
            self.callback(self._relays.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=self._accept_relays, daemon=True).start()
            options |= {"include_log_monitor": False, "_system_config": SETTINGS}
        super()._start({"TFRL_TEST_RELAY": address}, worker_path=ray_relay.__file__, **options)

    def _accept_relays(self):
        with contextlib.suppress(OSError):  # The socket has been shut down.
            while True:
                relay, _ = self._relays.accept()
                threading.Thread(target=self._run_worker, args=(relay,), daemon=True).start()

    def _run_worker(self, relay):
        """Whichever of the two ends first, the relay or its worker, takes the other with it."""
        with relay, contextlib.suppress(OSError, ValueError):  # Its node has been killed.
            arguments, variables, folder = json.loads(relay.recv(1 << 17))
            with (self.folder / "workers.log").open("a") as log:
                worker = start_python(
                    "-c", WORKER, *arguments, cwd=folder, env=variables, stdout=log, stderr=log
                )
            while worker.poll() is None and not select.select([relay], [], [], 0.2)[0]:
                pass
            worker.kill()
            worker.wait()
