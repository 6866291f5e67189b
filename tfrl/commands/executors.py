"""Chooses where a command's workers run: on its own threads, or on a Ray cluster."""

import contextlib
from collections.abc import Iterator

from tfrl.algorithms.acting.setup import load_tensorflow
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.threads import ThreadExecutor
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.messages import log
from tfrl.training.executor import Executor


@contextlib.contextmanager
def open_executor(
    config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor, process_count: int
) -> Iterator[Executor]:
    """Opens the executor and loads TensorFlow, on Ray once connected. Threads never import Ray."""
    cluster = config.cluster
    if not cluster.ray_address:
        with ThreadExecutor(supervisor) as executor:
            executor.start_processes(spec, process_count)  # They start during the import.
            load_tensorflow(config.agent, spec)
            yield executor
        return
    from tfrl.execution.cluster.code_bundle import pack
    from tfrl.execution.cluster.connection import connected

    if config.environment.factory:
        config.environment.factory.check_picklable()
    bundle = pack(config, cluster.ray_files)
    with connected(cluster.ray_address, cluster.worker_count, supervisor.interrupt) as node_ids:
        log.info(f"  Ray: {cluster.worker_count} workers, at {cluster.ray_address}")
        load_tensorflow(config.agent, spec)
        from tfrl.execution.cluster.worker_pool import RayWorkerPool

        with contextlib.closing(RayWorkerPool(config, spec, bundle, node_ids, supervisor)) as pool:
            yield pool
