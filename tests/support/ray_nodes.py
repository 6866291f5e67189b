"""A head and further Ray nodes, as local processes that stay on the loopback address."""

import contextlib
import json
import os
import secrets
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from tests.support import ray_relay
from tests.support.warm_processes import start_python

# Ray's processes need a common token, and each reads it once.
os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))

# As ray.cluster_utils starts nodes, but each under a process of its own, which can be killed.
START = """
import json, signal, sys
from tfrl.execution.cluster.connection import loopback_only
with loopback_only():
    from ray._private import node, parameter
    options = json.loads(sys.argv[1])
    started = node.Node(parameter.RayParams(**options), head="gcs_address" not in options)
    print("The node has started.", flush=True)
    signal.pause()
"""

# With pytest's own shortcuts, an actor computes exactly what a thread there does.
WORKER = """
import runpy
from tests.support.shortcuts import hurry_tensorflow
hurry_tensorflow()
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class Nodes(contextlib.ExitStack):
    """Each node has one CPU."""

    def __init__(self):
        super().__init__()
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self.processes = []
        # Short, since Ray puts sockets in it.
        self.folder = Path(tempfile.mkdtemp(prefix="ray-"))
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._relays = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._relays.bind(str(self.folder / "relay"))
        self._relays.listen()
        self.callback(self._relays.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept_relays, daemon=True).start()
        head = {"gcs_server_port": port, "temp_dir": str(self.folder), "no_monitor": True}
        self._start(**head, include_log_monitor=False, _system_config=SETTINGS)

    def add(self):
        self._start(gcs_address=self.address, include_log_monitor=False)

    def family(self, node):
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.processes[node].pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def kill_workers(self, node):
        for process in self.family(node):
            with contextlib.suppress(psutil.Error):
                if ray_relay.__file__ in process.cmdline():
                    process.kill()

    def kill(self, node):
        for process in self.family(node):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.processes[node].wait()

    def _start(self, **options):
        node = len(self.processes)
        output = self.folder / f"node_{node}.log"
        options |= {"node_ip_address": "127.0.0.1", "include_dashboard": False}
        options |= {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200 << 20}
        options |= {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": None}
        options |= {"worker_path": ray_relay.__file__}
        variables = os.environ | {"TFRL_TEST_RELAY": self._relays.getsockname()}
        command = [sys.executable, "-P", "-c", START, json.dumps(options)]
        with output.open("w") as file:
            self.processes.append(
                subprocess.Popen(command, stdout=file, stderr=file, cwd=self.folder, env=variables)
            )
        self.callback(self.kill, node)
        while "has started" not in output.read_text():
            assert self.processes[node].poll() is None, output.read_text()
            time.sleep(0.1)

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
