"""An object in a child process: its calls, its failures, and its end."""

import contextlib
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from tests.system.hosted import Servant
from tfrl.system.errors import UserError
from tfrl.system.processes import parent
from tfrl.system.processes.hosting import ChildFailed
from tfrl.system.processes.parent import ChildDied, ChildProcess

pytestmark = pytest.mark.quick


@pytest.fixture
def child():
    with contextlib.closing(ChildProcess(Servant)) as started:
        yield started


def has_ended(pid):
    deadline = time.monotonic() + 60
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    return True


def test_large_arrays_arrive_whole_and_writable(child):
    values = np.arange(1 << 20)
    returned = child.call("echo", values)
    assert (returned == values).all() and returned.flags.writeable


def test_errors_come_back_and_the_child_goes_on(child):
    with pytest.raises(UserError, match=r"^Not like that\.$"):
        child.call("refuse")
    with pytest.raises(ChildFailed, match=r"(?s)^Traceback.*1 / divisor.*ZeroDivisionError"):
        child.call("divide", 0)
    assert child.call("divide", 4) == 0.25


def test_a_failure_to_build_is_the_answer_to_every_call():
    with contextlib.closing(ChildProcess(int, "many")) as child:
        for _ in range(2):
            with pytest.raises(ChildFailed, match="invalid literal"):
                child.call("bit_length")


def test_a_question_is_answered_in_the_middle_of_a_call(child):
    child.on_question = lambda number: number + 1
    assert child.call("ask", 41) == 42


def test_the_messages_of_several_threads_do_not_mix(child, monkeypatch):
    texts = []
    monkeypatch.setattr(parent.log, "log", lambda _, text: texts.append(text))
    child.call("log_from_threads", 3, 150_000)
    assert sorted(texts) == [f"{number} " * 150_000 for number in range(3)]


@pytest.mark.parametrize("silent", [False, True])
def test_a_fresh_child_prints_to_standard_error_unless_it_is_silent(
    silent, fresh_processes, capfd, caplog
):
    with contextlib.closing(ChildProcess(Servant, silent=silent)) as child:
        child.log_prefix = "seed 1: "
        assert child.call("talk") == ""
        assert not child.call("has_imported", "tensorflow")
    assert capfd.readouterr() == ("", "" if silent else "printed\n")
    assert caplog.messages == ([] if silent else ["seed 1: first line\nseed 1: second line"])


def test_the_callers_default_timeout_for_sockets_does_not_matter():
    socket.setdefaulttimeout(1e-6)
    try:
        started = ChildProcess(Servant)
    finally:
        socket.setdefaulttimeout(None)
    with contextlib.closing(started):
        assert started.call("echo", 1) == 1


def test_the_callers_alarm_ends_a_wait(child):
    def ring(*_):
        raise TimeoutError("Too slow.")

    child.send("hang")
    before = signal.signal(signal.SIGALRM, ring)
    try:
        with pytest.raises(TimeoutError, match="Too slow"):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            child.receive()
    finally:
        signal.signal(signal.SIGALRM, before)
        child.kill()


@pytest.mark.parametrize("call", [("exit", 5), ("exit_within_a_message",)])
def test_a_death_is_reported_with_its_status(child, call):
    child.call("start_simulator")  # It must not keep the channel open.
    child.send(*call)
    child.send("echo", "never read")
    with pytest.raises(ChildDied, match=r"^The worker ended with status 5\.$"):
        child.receive("The worker")


def test_stop_reaches_a_call_under_way(child):
    child.on_question = lambda _: child.stop()
    assert child.call("work_until_stopped") is True


def test_a_hung_child_is_killed_with_what_it_started(child):
    simulator = child.call("start_simulator")
    child.send("hang")
    assert not child.has_answered(0.01)
    child.close(seconds=0)
    assert not child.is_alive and has_ended(simulator)
    with pytest.raises(ChildDied, match="status -9"):
        child.call("echo", 1)


def test_dismissed_children_close_their_objects_and_exit_in_the_usual_way(tmp_path, monkeypatch):
    monkeypatch.setattr(parent, "SECONDS_TO_CLOSE", 60)
    children = [ChildProcess(Servant, tmp_path / name) for name in "ab"]
    children[0].send("echo", "never read")
    parent.close_together(children)
    for name, child in zip("ab", children, strict=True):
        assert (tmp_path / name).read_text() == "closed"
        with pytest.raises(ChildDied, match="status 0"):
            child.receive()


UNGUARDED_SCRIPT = """
import os, signal
from tests.system.hosted import HastyServant
from tfrl.system.processes.parent import ChildProcess

child = ChildProcess(HastyServant)
print(child.call("pid"), child.call("start_simulator"), flush=True)
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.killpg(0, signal.SIGINT)  # As a terminal sends Ctrl-C.
print(child.call("echo", "unharmed"), flush=True)
child.send("hang")
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_scripts_child_needs_no_guard_misses_ctrl_c_and_dies_with_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import sys; sys.path[:] = {sys.path}\n{UNGUARDED_SCRIPT}")
    done = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, start_new_session=True)
    child, simulator, answer = done.stdout.decode().split()
    assert (done.returncode, answer) == (-signal.SIGKILL, "unharmed")
    assert has_ended(int(child)) and has_ended(int(simulator))
