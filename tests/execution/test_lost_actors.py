"""What the driver decides when an actor or a node is lost. No Ray runs here."""

import io
import socket
from types import SimpleNamespace

import ray

from tfrl.execution.cluster.remote_store import RemoteStore
from tfrl.execution.cluster.restarting_actor import _reachable_node
from tfrl.runs.replay_file import write_store


def test_a_store_that_dies_in_a_save_is_saved_anew():
    actor = SimpleNamespace(replacement_count=0)
    answers = iter([None, b"half of the old store", b"", None, b"new", b""])

    def call(*_, stop_timeout):
        answer = next(answers)
        actor.replacement_count |= answer == b""
        return answer

    actor.call, file = call, io.BytesIO()
    write_store(RemoteStore(actor), file)
    assert file.getvalue() == b"new"


def test_a_replacement_stays_on_its_node_unless_that_is_dead_or_does_not_answer(monkeypatch):
    def node(name, port, is_alive=True):
        place = {"NodeManagerAddress": "127.0.0.1", "NodeManagerPort": port}
        return place | {"NodeID": name, "Alive": is_alive}

    with socket.create_server(("127.0.0.1", 0)) as listening, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port, closed = listening.getsockname()[1], deaf.getsockname()[1]
        nodes = [node("a", port), node("b", port), node("deaf", closed), node("dead", port, False)]
        monkeypatch.setattr(ray, "nodes", lambda: nodes)
        for former, wanted in ("b", {"b"}), ("deaf", {"a", "b"}), ("dead", {"a", "b"}):
            assert {_reachable_node(former) for _ in range(3)} == wanted
