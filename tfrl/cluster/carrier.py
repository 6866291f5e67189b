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
from ray._private.state import available_resources_per_node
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
        supervision: Supervision,
        cpus: int = 1,
    ) -> None:
        self.name = name
        self._luggage, self._recipe, self._supervision = luggage, recipe, supervision
        self._lock = threading.Lock()
        self._deaths = 0
        self._actor = self._start(cpus, "SPREAD")

    def call(self, method: str, *arguments: Any, patience: float = SECONDS_WHEN_STOPPING) -> Any:
        """A replacement is asked again. Once the run is stopping, it waits `patience` seconds."""
        while True:
            actor = self._actor
            try:
                error, result, notices = self._wait(actor.call.remote(method, *arguments), patience)
                break
            except (
                ray.exceptions.RayActorError,
                ray.exceptions.ObjectLostError,
                ray.exceptions.OutOfMemoryError,
            ):
                self._replace(actor)
        self._deaths = 0
        for level, text in notices:
            log.log(level, f"{self.name}: {text}")
        if error:
            raise (UserError if isinstance(error, UserError) else EnvironmentFailure)(str(error))
        return result

    def _wait(self, answer: ray.ObjectRef, patience: float) -> Any:
        while not ray.wait([answer], timeout=TICK)[0]:
            patience -= TICK * self._supervision.is_stopping
            if patience <= 0:
                raise Interrupted
        return ray.get(answer)

    def _replace(self, dead: Any) -> None:
        with self._lock:
            if dead is not self._actor:
                return
            if self._supervision.is_stopping:
                raise Interrupted
            self._deaths += 1
            if self._deaths >= MOST_DEATHS_IN_A_ROW:
                raise EnvironmentFailure(
                    f"{self.name} died {self._deaths} times in a row. If its environment crashes, "
                    "--env_backend=subprocess shows why."
                )
            log.warning(f"{self.name} has died, and is replaced.")
            ray.kill(dead)
            # Its node may be gone, so it asks for no CPU, and crowds in with the others.
            self._actor = self._start(0, NodeAffinitySchedulingStrategy(_living_node(), soft=True))

    def _start(self, cpus: int, placement: Any) -> Any:
        host: Any = ray.remote(num_cpus=cpus, scheduling_strategy=placement)(_Host)
        return host.remote(self._luggage, cloudpickle.dumps(self._recipe()))


def _living_node() -> str:
    """By turns, or one with a free CPU. Ray takes up to a minute to notice that a node is gone."""
    free, nodes = available_resources_per_node(), [each for each in ray.nodes() if each["Alive"]]
    turn = next(_turns) % len(nodes)
    for node in sorted(
        nodes[turn:] + nodes[:turn], key=lambda n: free.get(n["NodeID"], {}).get("CPU", 0) < 1
    ):
        with contextlib.suppress(OSError):
            socket.create_connection(
                (node["NodeManagerAddress"], node["NodeManagerPort"]), 2
            ).close()
            return node["NodeID"]
    return ray.get_runtime_context().get_node_id()


def dismiss(carriers: list[Carrier]) -> None:
    """Lets them close their environments, for a moment."""
    actors = [each._actor for each in carriers]
    with contextlib.suppress(ray.exceptions.RayError):
        closings = [each.close.remote() for each in actors]
        ray.wait(closings, num_returns=len(closings), timeout=SECONDS_WHEN_STOPPING)
        for actor in actors:
            ray.kill(actor)
