"""A head and further Ray nodes, as local processes that stay on the loopback address."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class Nodes(contextlib.ExitStack):
    def __init__(self, cpus=1):
        super().__init__()
        port, self.cpus, self.processes = free_port(), cpus, []
        self.address = f"127.0.0.1:{port}"
        # Short, since Ray puts sockets in it.
        self.folder = Path(tempfile.mkdtemp(prefix="ray-"))
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._start(gcs_server_port=port, temp_dir=str(self.folder), no_monitor=True)

    def add(self):
        self._start(gcs_address=self.address, include_log_monitor=False)

    def family(self, node):
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.processes[node].pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def workers(self, node):
        """The processes of tfrl's actors there."""
        found = []
        for process in self.family(node):
            with contextlib.suppress(psutil.Error):
                found += [process] if "ray::_RayHost" in " ".join(process.cmdline()) else []
        return found

    def kill(self, node):
        for process in self.family(node):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.processes[node].wait()

    def _start(self, variables=None, **options):
        node = len(self.processes)
        output = self.folder / f"node_{node}.log"
        options |= {"node_ip_address": "127.0.0.1", "include_dashboard": False}
        options |= {"num_cpus": self.cpus, "num_gpus": 0, "object_store_memory": 200 << 20}
        options |= {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": None}
        variables = os.environ | (variables or {})
        command = [sys.executable, "-P", "-c", START, json.dumps(options)]
        with output.open("w") as file:
            self.processes.append(
                subprocess.Popen(command, stdout=file, stderr=file, cwd=self.folder, env=variables)
            )
        self.callback(self.kill, node)
        while "has started" not in output.read_text():
            assert self.processes[node].poll() is None, output.read_text()
            time.sleep(0.1)
