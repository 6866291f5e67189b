"""The replay store as a Ray actor, behind the local store's interface."""

import collections
import copy
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import ray
from optree import tree_map

from tfrl.algorithms.learning.replay_layout import admission_rules, make_store
from tfrl.environment.spec import EnvironmentSpec
from tfrl.execution.cluster.code_bundle import CodeBundle
from tfrl.execution.cluster.restarting_actor import Proxy, RestartingActor
from tfrl.experience.replay.admission import Admission, AdmissionRules, admission_to
from tfrl.runs.replay_file import read_store, write_store
from tfrl.runs.settings.schema import TrainConfig

_CHUNK_BYTES = 32 << 20
_STOP_TIMEOUT = 60.0
"""Seconds to wait for the store while the run is stopping, since the last checkpoint needs it."""


class StoreHost:
    """The actor's side of the remote replay store."""

    def __init__(self, bundle: CodeBundle, config: TrainConfig, spec: EnvironmentSpec) -> None:
        self._store = make_store(config.agent, spec)
        self._admission = Admission(admission_rules(config.agent), self._store)
        self._transfer = tempfile.NamedTemporaryFile()  # noqa: SIM115

    def use(self, name: str, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Calls a store method. Also returns the generators and counters that it may mutate."""
        found = getattr(self._store, name)
        result = found(*arguments, **named) if callable(found) else found
        return result, [each for each in arguments if _is_mutable(each)]

    def admit(self, name: str, *arguments: Any) -> Any:
        if name == "offer_all":  # Workers' composite batches may be object references.
            arguments = ([each for packet in arguments[0] for each in _fetch(packet)],)
        return getattr(self._admission, name)(*copy.deepcopy(arguments))

    def begin_transfer(self, is_saving: bool) -> None:
        self._transfer.seek(0)
        self._transfer.truncate()
        if is_saving:
            write_store(self._store, self._transfer)
            self._transfer.seek(0)

    def read_chunk(self) -> bytes:
        return self._transfer.read(_CHUNK_BYTES)

    def write_chunk(self, chunk: bytes) -> None:
        self._transfer.write(chunk)

    def load(self) -> None:
        self._transfer.flush()
        read_store(self._store, Path(self._transfer.name))
        self.begin_transfer(is_saving=False)

    def close(self) -> None:
        self._transfer.close()


def _fetch(packet: Any) -> list[Any]:
    try:
        return ray.get(packet) if isinstance(packet, ray.ObjectRef) else [packet]
    except ray.exceptions.ObjectLostError:  # It was lost with its worker.
        return []


class RemoteStore(Proxy):
    """The driver's proxy for a `ReplayStore`, which forwards every call to the actor."""

    def __init__(self, actor: RestartingActor) -> None:
        super().__init__(self._use)
        self.actor = actor
        self.call: Callable[..., Any] = functools.partial(actor.call, stop_timeout=_STOP_TIMEOUT)

    def __len__(self) -> int:
        return self._use("__len__")

    @property
    def added_count(self) -> int:
        return self._use("added_count")

    def _use(self, name: str, *arguments: Any, **named: Any) -> Any:
        result, changed = self.call("use", name, arguments, named)
        for local, remote in zip(filter(_is_mutable, arguments), changed, strict=True):
            if isinstance(local, np.random.Generator):
                local.bit_generator.state = remote.bit_generator.state
            else:
                dict.update(local, remote)
        # Arrays from the object store are read-only, and hindsight writes to them.
        return tree_map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, result)


@admission_to.register
def _admission_to(store: RemoteStore, rules: AdmissionRules) -> Any:
    return Proxy(functools.partial(store.call, "admit"))


@write_store.register
def _write_store(store: RemoteStore, file: IO[bytes]) -> None:
    replacements = None
    while replacements != store.actor.replacement_count:  # A new actor has no transfer open.
        replacements = store.actor.replacement_count
        file.seek(0)
        file.truncate()
        store.call("begin_transfer", True)
        while chunk := store.call("read_chunk"):
            file.write(chunk)


@read_store.register
def _read_store(store: RemoteStore, path: Path) -> None:
    replacements = None
    while replacements != store.actor.replacement_count:
        replacements = store.actor.replacement_count
        store.call("begin_transfer", False)
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                store.call("write_chunk", chunk)
    store.call("load")


def _is_mutable(argument: Any) -> bool:
    return isinstance(argument, np.random.Generator | collections.Counter)
