"""Starts a private Ray on this machine, or joins a cluster, with a clear error if that fails."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from tfrl.environment.opening.extras import import_extra
from tfrl.system.errors import Interrupted, UserError, last_line
from tfrl.system.machine import machine_memory

LOOPBACK = "127.0.0.1"
SECONDS_TO_JOIN, SECONDS_TO_START, SECONDS_TO_RESERVE = 25.0, 120.0, 15.0
_WORKER_BYTES = 300e6
"""A lower bound on the memory of a process that has loaded TensorFlow."""


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Keeps Ray nodes started in this context on the loopback address, with no outside contact.

    By default Ray finds its address by a route to a public one. Its API server asks the clouds'
    metadata services where it runs, even with the dashboard and usage statistics off, and has no
    switch. Workers need none of it.
    """
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    variables["RAY_worker_niceness"] = "0"  # By default, any other work starves them.
    with mock.patch.dict(os.environ, variables):
        private = import_extra("ray", "ray", "--ray_address")._private
        with (
            mock.patch.object(private.ray_constants, "ENABLE_RAY_CLUSTER", False),
            mock.patch.object(private.node.Node, "start_api_server", lambda *_, **__: None),
        ):
            yield


@contextlib.contextmanager
def connected(address: str, worker_count: int, interrupt: threading.Event) -> Iterator[list[str]]:
    """Connects to Ray, reserves a CPU for each worker, and yields the workers' node ids.

    A connection that the caller has already made is used, and left open.
    """
    ray = import_extra("ray", "ray", "--ray_address")
    with contextlib.ExitStack() as cleanup:
        if not ray.is_initialized():
            options = (
                _local_options(worker_count) if address == "local" else _options_to_join(address)
            )
            cleanup.enter_context(_ray_session(address, options, interrupt))
        yield cleanup.enter_context(_reserve_cpus(worker_count, interrupt))


def _local_options(worker_count: int) -> dict[str, Any]:
    """Options for a private Ray. Workers may outnumber cores, since simulators often only wait."""
    if worker_count * _WORKER_BYTES > machine_memory():
        raise UserError(
            f"--worker_count={worker_count} processes with TensorFlow do not fit in this machine's "
            f"{machine_memory() / 1e9:.1f} GB. Lower it, or use a cluster."
        )
    return {
        "address": "local",
        "num_cpus": worker_count,
        "num_gpus": 0,
        "resources": {"TPU": 0},  # Finding one would ask a metadata service about it.
        "include_dashboard": False,
        "_node_ip_address": LOOPBACK,
    }


def _options_to_join(address: str) -> dict[str, Any]:
    from ray._private.services import get_ray_address_from_environment

    advice = "Start one with `ray start --head`, or use --ray_address=local."
    try:
        found = get_ray_address_from_environment(address, None) if address == "auto" else address
        host, _, port = found.rpartition(":")
        # Ray itself would try for many minutes.
        with socket.create_connection((host.strip("[]"), int(port)), timeout=5) as probe:
            own_address = probe.getsockname()[0]
    except (OSError, ValueError) as error:
        cause = last_line(error).split(". ")[0]
        raise UserError(
            f"--ray_address={address}: no Ray cluster answers. {cause}. {advice}"
        ) from None
    if own_address == LOOPBACK:
        return {"address": found, "_node_ip_address": LOOPBACK}
    return {"address": found}


@contextlib.contextmanager
def _ray_session(
    address: str, options: dict[str, Any], interrupt: threading.Event
) -> Iterator[None]:
    """Runs `ray.init` on its own thread: Ray would take the main one's signals, and has no timeout.

    The thread stays alive, because the processes that it starts end with it.
    """
    import ray

    init_returned, is_done = threading.Event(), threading.Event()
    errors: list[str] = []

    def hold() -> None:
        is_local = options.get("_node_ip_address") == LOOPBACK
        try:
            with (
                loopback_only() if is_local else contextlib.nullcontext(),
                # It would print a crash report for the SIGTERM that asks tfrl to save.
                mock.patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
            ):
                ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:
            errors.append(last_line(error))
        init_returned.set()
        is_done.wait()
        ray.shutdown()

    thread = threading.Thread(target=hold, name="ray", daemon=True)
    thread.start()
    try:
        deadline = time.monotonic() + (SECONDS_TO_START if address == "local" else SECONDS_TO_JOIN)
        while not init_returned.wait(0.1) and time.monotonic() < deadline:
            if interrupt.is_set():
                raise Interrupted
        if errors or not init_returned.is_set():
            raise UserError(
                f"--ray_address={address}: Ray did not start or answer. {' '.join(errors)[:300]} "
                "Give a head node's address, and run tfrl on one of its nodes."
            )
        yield
    finally:
        is_done.set()
        if init_returned.is_set():
            thread.join(30)


@contextlib.contextmanager
def _reserve_cpus(worker_count: int, interrupt: threading.Event) -> Iterator[list[str]]:
    """Reserves all CPUs at once, since two drivers that each took half would deadlock."""
    import ray

    total = ray.cluster_resources().get("CPU", 0)

    def too_few_cpus() -> UserError:
        free = ray.available_resources().get("CPU", 0)
        return UserError(
            f"--worker_count={worker_count} needs a CPU for each, and the cluster has "
            f"{free:g} free of {total:g}. Lower it, or add nodes."
        )

    if total < worker_count:
        raise too_few_cpus()
    group = ray.util.placement_group([{"CPU": 1}] * worker_count, "SPREAD")
    try:
        # A driver that was just killed holds its CPUs for a few seconds more.
        deadline = time.monotonic() + SECONDS_TO_RESERVE
        while not group.wait(1):
            if interrupt.is_set():
                raise Interrupted
            if time.monotonic() > deadline:
                raise too_few_cpus()
        yield list(ray.util.placement_group_table(group)["bundles_to_node_id"].values())
    finally:
        with contextlib.suppress(ray.exceptions.RayError):
            ray.util.remove_placement_group(group)
