"""Forks tfrl's helper processes from a server that has already done their imports.

Each run starts a drawing process, whose imports take longer than a tiny run's training. The
`fresh_processes` fixture brings the real start back.
"""

import multiprocessing
import multiprocessing.forkserver
import os
from multiprocessing.connection import Connection

from tfrl.system.processes.child import serve_standard_streams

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

    def __init__(self, requests, answers, silent=False, variables=None):
        errors = os.open(os.devnull, os.O_WRONLY) if silent else os.dup(2)
        streams = [Connection(each) for each in (os.dup(requests), os.dup(answers), errors)]
        self._process = _context.Process(
            target=_serve, args=(streams, os.environ | (variables or {}))
        )
        self._process.start()
        self.pid = self._process.pid
        for each in streams:
            each.close()

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _serve(streams, variables):
    os.setsid()
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, stream in enumerate(streams):
        os.dup2(stream.fileno(), descriptor)
        stream.close()
    serve_standard_streams()
