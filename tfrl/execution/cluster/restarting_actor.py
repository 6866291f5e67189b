"""A Ray actor that hosts one object, and is replaced when it dies."""

import contextlib
import functools
import itertools
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tfrl.environment.supervisor import Supervisor
from tfrl.execution.cluster.code_bundle import CodeBundle
from tfrl.system.errors import EnvironmentFailure, Interrupted
from tfrl.system.messages import log
from tfrl.system.processes.hosting import Answer, Host, LogMessage
from tfrl.system.watchdog import SECONDS_WHEN_STOPPING, TICK

MAX_DEATHS_IN_A_ROW = 3
_turns = itertools.count()

Recipe = Callable[[], tuple[Any, ...]]
"""Returns the class that a new actor hosts, then its arguments after the code bundle."""


class _RayHost:
    """The Ray actor itself. It returns its log messages with each result."""

    def __init__(self, bundle: CodeBundle, recipe: bytes) -> None:
        self._messages: list[LogMessage] = []
        self._scratch = tempfile.TemporaryDirectory(prefix="tfrl-worker-")
        self._host = Host(lambda: self._build(bundle, recipe), self._messages.append)

    def call(self, method: str, *arguments: Any) -> tuple[Answer, list[LogMessage]]:
        answer = self._host.call(method, *arguments)
        messages = self._messages.copy()
        del self._messages[: len(messages)]
        return answer, messages

    def close(self) -> None:
        self._host.close()
        self._scratch.cleanup()

    def _build(self, bundle: CodeBundle, recipe: bytes) -> Any:
        """Unpacks the user's code before unpickling the recipe, which may hold their classes."""
        bundle.unpack(Path(self._scratch.name).resolve())
        build, *arguments = cloudpickle.loads(recipe)
        return build(bundle, *arguments)


class RestartingActor:
    """A thread-safe handle to an actor, which starts a replacement if the actor dies."""

    def __init__(
        self,
        name: str,
        bundle: ray.ObjectRef,
        recipe: Recipe,
        node_id: str,
        supervisor: Supervisor,
    ) -> None:
        """node_id: the node to run the actor on, as long as that node is reachable."""
        self.name, self._node_id = name, node_id
        self.replacement_count = 0
        self._bundle, self._recipe, self._supervisor = bundle, recipe, supervisor
        self._lock = threading.Condition()
        self._deaths = self._callers = 0
        self._is_released = False
        self._actor = self._start()

    def call(
        self, method: str, *arguments: Any, stop_timeout: float = SECONDS_WHEN_STOPPING
    ) -> Any:
        """Calls a method of the hosted object, and retries on a replacement if the actor dies.

        stop_timeout: the seconds to keep waiting once the run is stopping.
        """
        with self._lock:
            self._callers += 1
        try:
            (error, result), messages = self._call_with_retries(method, arguments, stop_timeout)
        finally:
            with self._lock:
                self._callers -= 1
                self._lock.notify_all()
        self._deaths = 0
        for level, text in messages:
            log.log(level, f"{self.name}: {text}")
        if error:
            raise error
        return result

    def release(self) -> Any:
        """Returns the actor once all calls end, and bars new ones, which would restart Ray."""
        with self._lock:
            self._is_released = True
            self._lock.wait_for(lambda: not self._callers, SECONDS_WHEN_STOPPING)
        return self._actor

    def _call_with_retries(
        self, method: str, arguments: tuple[Any, ...], stop_timeout: float
    ) -> Any:
        while not self._is_released:
            actor = self._actor
            try:
                return self._wait(actor.call.remote(method, *arguments), stop_timeout)
            except (
                ray.exceptions.RayActorError,
                ray.exceptions.ActorUnschedulableError,
                ray.exceptions.ObjectLostError,
                ray.exceptions.OutOfMemoryError,
            ):
                self._replace(actor)
        raise Interrupted

    def _wait(self, answer: ray.ObjectRef, stop_timeout: float) -> Any:
        while not ray.wait([answer], timeout=TICK)[0]:
            if self._supervisor.is_stopping:
                stop_timeout -= TICK
            if stop_timeout <= 0 or self._is_released:
                raise Interrupted
        return ray.get(answer)

    def _replace(self, dead: Any) -> None:
        with self._lock:
            if dead is not self._actor:
                return
            if self._supervisor.is_stopping or self._is_released:
                raise Interrupted
            self._deaths += 1
            if self._deaths >= MAX_DEATHS_IN_A_ROW:
                raise EnvironmentFailure(
                    f"{self.name} died {self._deaths} times in a row. If its environment crashes, "
                    "--env_backend=subprocess shows why."
                )
            log.warning(f"{self.name} has died, and is replaced.")
            ray.kill(dead)
            self._node_id = _reachable_node(self._node_id)
            self._actor = self._start()
            self.replacement_count += 1

    def _start(self) -> Any:
        """Starts an actor that asks for no CPU: one is reserved, or was lost with its node."""
        # Under a soft affinity, Ray puts an actor that asks for no CPU on a random node.
        placement: Any = NodeAffinitySchedulingStrategy(self._node_id, soft=False)
        host: Any = ray.remote(num_cpus=0, scheduling_strategy=placement)(_RayHost)
        return host.remote(self._bundle, cloudpickle.dumps(self._recipe()))


class Proxy:
    """Stands in for a hosted object: `proxy.method(x)` is `call("method", x)`."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)


def _reachable_node(node_id: str) -> str:
    """`node_id` if reachable, else others in turn. Ray needs up to a minute to see a dead node."""
    nodes = [each for each in ray.nodes() if each["Alive"]]
    turn = next(_turns) % len(nodes)
    for node in sorted(nodes[turn:] + nodes[:turn], key=lambda each: each["NodeID"] != node_id):
        with contextlib.suppress(OSError):
            socket.create_connection(
                (node["NodeManagerAddress"], node["NodeManagerPort"]), 2
            ).close()
            return node["NodeID"]
    return ray.get_runtime_context().get_node_id()


def close_actors(restarting: list[RestartingActor]) -> None:
    """Gives the actors a moment to close their environments, then kills them."""
    actors = [each.release() for each in restarting]
    with contextlib.suppress(ray.exceptions.RayError):
        closings = [each.close.remote() for each in actors]
        ray.wait(closings, num_returns=len(closings), timeout=SECONDS_WHEN_STOPPING)
        for actor in actors:
            ray.kill(actor)
