"""Forks processes from servers that have already done their imports.

Importing takes longer than a tiny run's training: seconds for a drawing process, and ten or so for
TensorFlow. Each server starts when a test first needs it.
"""

import gc
import importlib
import io
import os
import pickle
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from unittest import mock

from tfrl.system.processes.child import serve
from tfrl.system.tensorflow_setup import import_modules

_LARGEST_REQUEST = 1 << 17
_VARIABLES = {}
"""The environment variables of the servers, which a test's changes must not reach."""


class WarmProcess:
    """The parts of `subprocess.Popen` that tfrl and its tests use."""

    def __init__(self, pid, server):
        self.pid, self._server = pid, server
        self.returncode = None

    def poll(self):
        with self._server.lock:
            if self.returncode is None:
                self.returncode = self._server.ask(self.pid)
        return self.returncode

    def wait(self, timeout=120):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                self.kill()
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Server:
    """A process that calls `prepare` once, and then forks on request."""

    def __init__(self, prepare):
        self._prepare, self._socket = prepare, None
        self.lock = threading.Lock()

    def _start(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(True)
        module, name = self._prepare.__module__, self._prepare.__name__
        script = f"import {__name__} as warm, {module} as own; warm._fork_on_request(own.{name})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", script],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                env=_VARIABLES,
            )

    def ask(self, request, descriptors=()):
        socket.send_fds(self._socket, [pickle.dumps(request)], descriptors)
        return pickle.loads(self._socket.recv(_LARGEST_REQUEST))

    def fork(self, function, argument, descriptors, variables, folder=None):
        """Runs `function(argument)` in a child. descriptors: ours, by their numbers there."""
        request = function, argument, list(descriptors), dict(variables), folder or os.getcwd()
        with self.lock:
            if not self._socket:
                self._start()
            return WarmProcess(self.ask(request, list(descriptors.values())), self)

    def spawn(self, descriptor, silent=False, shared=(), variables=None):
        """Stands in for `tfrl.system.processes.parent.spawn`."""
        with open(os.devnull, "w") as nothing:
            output = nothing.fileno() if silent else 2
            descriptors = {1: output, 2: output} | {each: each for each in (descriptor, *shared)}
            return self.fork(_host, descriptor, descriptors, os.environ | (variables or {}))


def _prepare_helpers():
    for name in ("tests.support.envs.basic", "tfrl.execution.processes.host", "pygame"):
        importlib.import_module(name)
    importlib.import_module("tfrl.report.render_process")
    from matplotlib.figure import Figure

    figure = Figure()
    figure.subplots().set_title("The first figure loads the fonts.")
    figure.savefig(io.BytesIO())
    _leave_curves_blank()
    os.fsync = lambda descriptor: None


def _leave_curves_blank():
    """A run without pictures plots its learning curve, but skips the slow step to pixels."""
    from matplotlib.figure import Figure
    from PIL import Image

    from tfrl.report.render_process import RenderProcess

    def save_one_pixel(figure, file, format):
        Image.new("1", (1, 1)).save(file, format)

    def draw_curve(process, title, draw=RenderProcess.draw_curve):
        if process._config.show_episodes != "none":
            return draw(process, title)
        with mock.patch.object(Figure, "savefig", save_one_pixel):
            return draw(process, title)

    RenderProcess.draw_curve = draw_curve


def _prepare_tensorflow():
    _prepare_helpers()
    import_modules()
    for name in ("tfrl.cli.main", "tfrl.commands.api", "tfrl.commands.train", "tfrl.commands.test"):
        importlib.import_module(name)
    importlib.import_module("tests.support.shortcuts").hurry_tensorflow()


WITHOUT_TENSORFLOW = Server(_prepare_helpers)
WITH_TENSORFLOW = Server(_prepare_tensorflow)


def remember_variables():
    _VARIABLES.update(os.environ, PYTHONPATH=os.pathsep.join(filter(None, sys.path)))


def start_python(*arguments, cwd=None, env=None, stdout=1, stderr=2):
    """As `Popen([sys.executable, *arguments])`, for a script, -m or -c, with TensorFlow imported.

    stdout, stderr: descriptors or open files.
    """
    streams = {1: stdout, 2: stderr}
    descriptors = {k: v if isinstance(v, int) else v.fileno() for k, v in streams.items()}
    given = [str(each) for each in arguments]
    return WITH_TENSORFLOW.fork(_python, given, descriptors, env or os.environ, cwd)


def run_python(*arguments, cwd=None, env=None, timeout=120):
    """As `subprocess.run` with captured text, and otherwise as `start_python`."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        status = start_python(*arguments, cwd=cwd, env=env, stdout=out, stderr=err).wait(timeout)
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, status, out.read(), err.read())


def _fork_on_request(prepare):
    """The server. A request is a child's pid, whose status is wanted, or what a new child runs."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    prepare()
    gc.freeze()  # Or each child would copy every page that the collector visits.
    while True:
        message, descriptors, *_ = socket.recv_fds(requests, _LARGEST_REQUEST, 8)
        if not message:
            os._exit(0)
        request = pickle.loads(message)
        if isinstance(request, int):
            ended, status = os.waitpid(request, os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif answer := os.fork():
            for each in descriptors:
                os.close(each)
        else:
            requests.close()
            return _become_child(descriptors, *request)
        requests.send(pickle.dumps(answer))


def _become_child(descriptors, function, argument, numbers, variables, folder):
    os.setsid()
    # First out of the way, since one may have arrived under the number that another needs.
    spare = max(*descriptors, *numbers) + 1
    for index, descriptor in enumerate(descriptors):
        os.dup2(descriptor, spare + index)
        os.close(descriptor)
    for index, number in enumerate(numbers):
        os.dup2(spare + index, number)
        os.close(spare + index)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    function(argument)


def _host(descriptor):
    serve(descriptor)
    os._exit(0)  # Taking the interpreter down in order is slow.


def _python(arguments):
    first, *rest = arguments
    sys.path.insert(0, os.getcwd() if first in ("-c", "-m") else os.path.dirname(first))
    sys.argv = [first, *rest[1:]] if first in ("-c", "-m") else arguments
    if first == "-m":
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
            print(rest[0], file=script, flush=True)
            runpy.run_path(script.name, run_name="__main__")
    else:
        runpy.run_path(first, run_name="__main__")
