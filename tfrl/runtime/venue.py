"""Where a command's workers run: on its own threads, or on a Ray cluster."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfrl.config.schema import TrainConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import Supervision
from tfrl.notices import log
from tfrl.runtime.preflight import load_tensorflow

if TYPE_CHECKING:
    from tfrl.cluster.crew import Crew


@contextlib.contextmanager
def open_crew(
    config: TrainConfig, spec: EnvironmentSpec, supervision: Supervision
) -> Iterator["Crew | None"]:
    """None for threads, and then Ray is never imported. It loads TensorFlow only once connected."""
    cluster = config.cluster
    if not cluster.ray_address:
        load_tensorflow(config, spec)
        yield None
        return
    from tfrl.cluster.connection import connected
    from tfrl.cluster.luggage import pack

    if config.environment.factory:
        config.environment.factory.check_can_travel()
    luggage = pack(config, cluster.ray_files)
    with connected(cluster.ray_address, cluster.worker_count, supervision.interrupt) as homes:
        log.info(f"  Ray: {cluster.worker_count} workers, at {cluster.ray_address}")
        load_tensorflow(config, spec)
        from tfrl.cluster.crew import Crew

        with contextlib.closing(Crew(config, spec, luggage, homes, supervision)) as crew:
            yield crew
