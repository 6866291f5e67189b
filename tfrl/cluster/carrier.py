"""A Ray actor that hosts one object, and is replaced when it dies."""

import contextlib
import itertools
import logging
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tfrl.cluster.luggage import Luggage
from tfrl.environment.supervision import Supervision
from tfrl.errors import EnvironmentFailure, Interrupted, UserError
from tfrl.notices import log
from tfrl.processes import attempt
from tfrl.watchdog import SECONDS_WHEN_STOPPING, TICK

MOST_DEATHS_IN_A_ROW = 3
_turns = itertools.count()

Recipe = Callable[[], tuple[Any, ...]]
"""Gives the class to host, and its arguments after the luggage. It is asked anew for each actor."""


class _Host:
    def __init__(self, luggage: Luggage, recipe: bytes) -> None:
        self._notices = notices = list[tuple[int, str]]()
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: notices.append((record.levelno, record.getMessage()))  # type: ignore[method-assign]
        log.addHandler(handler)
        self._scratch = tempfile.TemporaryDirectory(prefix="tfrl-worker-")
        self._failure, self._hosted = attempt(self._build, luggage, recipe)

    def call(self, method: str, *arguments: Any) -> tuple[Exception | None, Any, list[Any]]:
        answer = (
            (self._failure, None)
            if self._failure
            else attempt(getattr(self._hosted, method), *arguments)
        )
        notices, self._notices[:] = self._notices[:], []
        return answer[0], answer[1], notices

    def close(self) -> None:
        if self._hosted:
            self._hosted.close()
        self._scratch.cleanup()

    def _build(self, luggage: Luggage, recipe: bytes) -> Any:
        """The recipe may hold the user's classes, so it is opened after the luggage."""
        luggage.unpack(Path(self._scratch.name).resolve())
        build, *arguments = cloudpickle.loads(recipe)
        return build(luggage, *arguments)


class Carrier:
    """Threads may share it."""

    def __init__(
        self,
        name: str,
        luggage: ray.ObjectRef,
        recipe: Recipe,
        home: str,
        supervision: Supervision,
    ) -> None:
        """home: the node for its actor, while that answers."""
        self.name, self._home = name, home
        self.replacement_count = 0
        self._luggage, self._recipe, self._supervision = luggage, recipe, supervision
        self._lock = threading.Condition()
        self._deaths = self._callers = 0
        self._is_dismissed = False
        self._actor = self._start()

    def call(self, method: str, *arguments: Any, patience: float = SECONDS_WHEN_STOPPING) -> Any:
        """A replacement is asked again. Once the run is stopping, it waits `patience` seconds."""
        with self._lock:
            self._callers += 1
        try:
            error, result, notices = self._ask(method, arguments, patience)
        finally:
            with self._lock:
                self._callers -= 1
                self._lock.notify_all()
        self._deaths = 0
        for level, text in notices:
            log.log(level, f"{self.name}: {text}")
        if error:
            raise (UserError if isinstance(error, UserError) else EnvironmentFailure)(str(error))
        return result

    def release(self) -> Any:
        """Gives the actor, once no thread waits for it. A late call would start Ray again."""
        with self._lock:
            self._is_dismissed = True
            self._lock.wait_for(lambda: not self._callers, SECONDS_WHEN_STOPPING)
        return self._actor

    def _ask(self, method: str, arguments: tuple[Any, ...], patience: float) -> Any:
        while not self._is_dismissed:
            actor = self._actor
            try:
                return self._wait(actor.call.remote(method, *arguments), patience)
            except (
                ray.exceptions.RayActorError,
                ray.exceptions.ActorUnschedulableError,
                ray.exceptions.ObjectLostError,
                ray.exceptions.OutOfMemoryError,
            ):
                self._replace(actor)
        raise Interrupted

    def _wait(self, answer: ray.ObjectRef, patience: float) -> Any:
        while not ray.wait([answer], timeout=TICK)[0]:
            patience -= TICK * self._supervision.is_stopping
            if patience <= 0 or self._is_dismissed:
                raise Interrupted
        return ray.get(answer)

    def _replace(self, dead: Any) -> None:
        with self._lock:
            if dead is not self._actor:
                return
            if self._supervision.is_stopping or self._is_dismissed:
                raise Interrupted
            self._deaths += 1
            if self._deaths >= MOST_DEATHS_IN_A_ROW:
                raise EnvironmentFailure(
                    f"{self.name} died {self._deaths} times in a row. If its environment crashes, "
                    "--env_backend=subprocess shows why."
                )
            log.warning(f"{self.name} has died, and is replaced.")
            ray.kill(dead)
            self._home = _living_node(self._home)
            self._actor = self._start()
            self.replacement_count += 1

    def _start(self) -> Any:
        """Its CPU is reserved already. If that has gone with its node, it crowds in elsewhere."""
        # Under a soft affinity, Ray puts an actor that asks for no CPU on a random node.
        placement: Any = NodeAffinitySchedulingStrategy(self._home, soft=False)
        host: Any = ray.remote(num_cpus=0, scheduling_strategy=placement)(_Host)
        return host.remote(self._luggage, cloudpickle.dumps(self._recipe()))


def _living_node(home: str) -> str:
    """That one, or others by turns. Ray takes up to a minute to notice that a node is gone."""
    nodes = [each for each in ray.nodes() if each["Alive"]]
    turn = next(_turns) % len(nodes)
    for node in sorted(nodes[turn:] + nodes[:turn], key=lambda each: each["NodeID"] != home):
        with contextlib.suppress(OSError):
            socket.create_connection(
                (node["NodeManagerAddress"], node["NodeManagerPort"]), 2
            ).close()
            return node["NodeID"]
    return ray.get_runtime_context().get_node_id()


def dismiss(carriers: list[Carrier]) -> None:
    """Lets them close their environments, for a moment."""
    actors = [each.release() for each in carriers]
    with contextlib.suppress(ray.exceptions.RayError):
        closings = [each.close.remote() for each in actors]
        ray.wait(closings, num_returns=len(closings), timeout=SECONDS_WHEN_STOPPING)
        for actor in actors:
            ray.kill(actor)
