"""Slots in Ray actors. Nodes may share no disk, so only a run's scores come back."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray

from tfrl.commands.tuning.slot import Job, Slot
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.cluster.code_bundle import CodeBundle, pack
from tfrl.execution.cluster.connection import connected
from tfrl.execution.cluster.restarting_actor import Proxy, RestartingActor, close_actors
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.tensorflow_setup import take_over_process


class _ActorSlot(Slot):
    """The actor's side. It keeps each run in a scratch folder until the next one starts."""

    def __init__(self, bundle: CodeBundle) -> None:
        super().__init__()
        take_over_process()
        self._bundle = bundle
        self._scratch = tempfile.TemporaryDirectory(prefix="tfrl-trial-")

    def start(self, job: Job) -> None:
        flags = self._bundle.with_local_paths(job.flags)
        flags["log_dir"] = str(Path(self._scratch.name, "run"))
        super().start(Job(flags, job.test_flags, may_resume=False))

    def close(self) -> None:
        super().close()
        self._scratch.cleanup()


@contextlib.contextmanager
def open_ray_slots(config: TrainConfig, supervisor: Supervisor) -> Iterator[list[Any]]:
    """A proxy for a `Slot`, for each of --worker_count."""
    cluster, source = config.cluster, config.run.initialize_from
    bundle = pack(config, (*cluster.ray_files, *filter(None, [source])))
    with connected(cluster.ray_address, cluster.worker_count, supervisor.interrupt) as node_ids:
        shared = ray.put(bundle)
        actors = [
            RestartingActor(f"Worker {index}", shared, lambda: (_ActorSlot,), node_id, supervisor)
            for index, node_id in enumerate(node_ids)
        ]
        try:
            yield [Proxy(actor.call) for actor in actors]
        finally:
            close_actors(actors)
