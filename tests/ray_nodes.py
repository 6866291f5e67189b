"""A head and further Ray nodes, as local processes that stay on the loopback address."""

import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

START = """
from tfrl.cluster.connection import kept_local
with kept_local():
    from ray.scripts.scripts import main
    main()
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
        self._start(
            "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={self.folder}"
        )

    def add(self):
        self._start(f"--address={self.address}")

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
                found += [process] if "ray::_Host" in " ".join(process.cmdline()) else []
        return found

    def kill(self, node):
        for process in self.family(node):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.processes[node].wait()

    def _start(self, *arguments):
        node = len(self.processes)
        output = self.folder / f"node_{node}.log"
        command = [sys.executable, "-u", "-P", "-c", START, "start", "--block", *arguments]
        command += ["--node-ip-address=127.0.0.1", f"--num-cpus={self.cpus}", "--num-gpus=0"]
        command += ["--disable-usage-stats", "--object-store-memory=200000000"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        with output.open("w") as file:
            self.processes.append(
                subprocess.Popen(command, stdout=file, stderr=file, cwd=self.folder)
            )
        self.callback(self.kill, node)
        while "Ray runtime started" not in output.read_text():
            assert self.processes[node].poll() is None, output.read_text()
            time.sleep(0.1)
