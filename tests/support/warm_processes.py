"""Forks tfrl's helper processes from a server that has already done their imports.

Each run starts a drawing process, whose imports take longer than a tiny run's training. The
`fresh_processes` fixture brings the real start back.
"""

import multiprocessing
import multiprocessing.forkserver
import os
from multiprocessing.connection import Connection

from tfrl.system.processes.child import serve

_context = multiprocessing.get_context("forkserver")


def start_server():
    _context.set_forkserver_preload(
        [
            __name__,
            "tests.support.envs.basic",
            "tfrl.report.render_process",
            "tfrl.execution.processes.host",
        ]
    )
    multiprocessing.forkserver.ensure_running()


class WarmProcess:
    """Stands in for `tfrl.system.processes.parent.spawn`."""

    def __init__(self, descriptor, silent=False, variables=None):
        output = os.open(os.devnull, os.O_WRONLY) if silent else os.dup(2)
        with Connection(os.dup(descriptor)) as channel, Connection(output) as stream:
            arguments = channel, stream, os.environ | (variables or {})
            self._process = _context.Process(target=_serve, args=arguments)
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _serve(channel, output, variables):
    os.setsid()
    os.environ.clear()
    os.environ.update(variables)
    with channel, output, open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        descriptor = os.dup(channel.fileno())
    serve(descriptor)
