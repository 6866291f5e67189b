"""Refuses sizes that cannot fit in memory, before anything is allocated.

Every figure is a lower bound, so a run that would fit is never refused. Python's integers keep
absurd sizes from overflowing.
"""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from optree import tree_leaves

from tfrl.algorithms.learning.replay_layout import blank_step, stacked_heads
from tfrl.config.fields import (
    Trait,
    build_config,
    flags_with,
    flatten_config,
    format_value,
    settings_of,
)
from tfrl.environment.backends.choice import choose_backend, evaluates_in_subprocesses
from tfrl.environment.backends.subprocesses import MAX_PROCESSES
from tfrl.environment.probe import describe
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.replay.ring_storage import row_of
from tfrl.experience.replay.store import row_count
from tfrl.networks.plan import plan_network
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError
from tfrl.system.machine import machine_memory

Estimate = Callable[[TrainConfig], int]
"""Returns a lower bound on the bytes that a run with these settings needs."""

# Lower bounds on Python's overhead for each of these, in bytes.
_EPISODE, _TEST_THREAD, _ARRAY, _PROCESS = 300, 500, 96, 10_000_000
_PRIORITY_BYTES = 9
"""A replay row's priority, including its share of the sum tree."""
_EVALUATED_AT_ONCE = 4
"""The environments that a thread of an evaluation steps together, at least."""
_SAFE_PROBE_SIZE = 64
"""A frame stack or action repeat up to this size is probed without a memory check."""
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def check_before_probing(config: TrainConfig, trains: bool = True) -> None:
    """Checks memory before `describe`, which allocates a full frame stack and action repeat."""
    if config.environment.is_absent:
        return
    if max(config.environment.frame_stack, config.environment.action_repeat) > _SAFE_PROBE_SIZE:
        single = dataclasses.replace(config.environment, frame_stack=1, action_repeat=1)
        spec = describe(single, config.network.parameters_type)
        _check(
            config, lambda each: _decision_bytes(each, spec) + _ARRAY * each.environment.frame_stack
        )
        _check(config, lambda each: (_training_bytes if trains else _weight_bytes)(each, spec))


def check_agent_fits(config: TrainConfig, spec: EnvironmentSpec) -> None:
    _check(config, lambda each: _weight_bytes(each, spec))


def check_fits_memory(config: TrainConfig, spec: EnvironmentSpec) -> None:
    """Raises if training, with its validations, tests and replay store, cannot fit in memory."""
    _check(config, lambda each: _training_bytes(each, spec))
    is_remote = config.cluster.ray_address and config.cluster.ray_replay_actor
    if config.agent.has_store and not is_remote:
        blank = row_of(blank_step(config.agent, spec), stacked_heads(config.agent, spec))
        row = _PRIORITY_BYTES + sum(each.nbytes for each in tree_leaves(blank))
        needed, memory = row * row_count(config.replay), machine_memory()
        if needed > memory:
            raise UserError(
                f"--replay_buffer_size={config.replay.replay_buffer_size} would need "
                f"{_gigabytes(needed)}, at {row:,} bytes a step, and this machine has "
                f"{_gigabytes(memory)}. Lower it to about {int(float(f'{memory / row / 2:.1g}'))}."
            )


def check_test_fits(
    episode_count: int,
    thread_count: int,
    environment_count: int | None,
    in_subprocesses: bool = False,
) -> None:
    """Raises if `tfrl test` cannot fit in memory. The network fitted in training, so is skipped."""
    if (needed := episode_count * _EPISODE) > machine_memory():
        raise _memory_error({"episode_count": episode_count}, needed)
    needs = [min(thread_count, environment_count or thread_count) * _TEST_THREAD]
    if in_subprocesses:
        needs.append(_evaluation_process_bytes(episode_count, thread_count, environment_count))
    for needed in needs:
        if needed > machine_memory():
            raise _memory_error({"thread_count": thread_count}, needed)


def weight_count(config: TrainConfig, spec: EnvironmentSpec) -> int:
    """A lower bound on the network's weights: convolution kernels and users' layers are omitted."""
    network, plan = config.network, plan_network(config.network, spec.observations)
    inputs = sum(
        each.feature_count(config.environment.frame_stack, spec.observations.frame_stack)
        for each in plan.heads
    )
    widths = [1] if plan.user_layer else [inputs]
    widths += plan.hidden_sizes
    tower = 0
    if network.network_has_internal_state:  # The core follows the encoder, and has 3 or 4 gates.
        size, after_encoder = network.recurrent_size, 1 if plan.user_layer else 2
        encoder, widths = widths[:after_encoder], [size, *widths[after_encoder:]]
        tower = math.prod(encoder) + 3 * size * (encoder[-1] + size)
    tower += sum(a * b for a, b in itertools.pairwise(widths))
    towers = 1 + plan.is_separate
    return tower * towers + sum(each.weight_count(inputs, towers) for each in config.agent.features)


def _weight_bytes(config: TrainConfig, spec: EnvironmentSpec) -> int:
    """Host memory for one copy of the weights. 0 on a GPU, whose memory only TensorFlow knows."""
    device = config.run.device
    if device.startswith("gpu") or (device != "cpu" and any(map(os.path.exists, _GPU_DRIVERS))):
        return 0
    return weight_count(config, spec) * np.dtype(config.network.parameters_type).itemsize


def _decision_bytes(config: TrainConfig, spec: EnvironmentSpec) -> int:
    frame = spec.observations.bytes_per_step // spec.observations.frame_stack
    return frame * config.environment.frame_stack + 8 * config.environment.action_repeat + 30


def _evaluation_process_bytes(episodes: int, threads: int, environments: int | None) -> int:
    return min(episodes, threads * _EVALUATED_AT_ONCE, environments or episodes) * _PROCESS


def _training_bytes(config: TrainConfig, spec: EnvironmentSpec) -> int:
    """Memory for the agents and subprocesses, plus the larger of an update and an evaluation."""
    run, batches, agent, tests = config.run, config.batches, config.agent, config.checkpoints
    if config.cluster.ray_address:  # Its workers may be on other machines.
        return _weight_bytes(config, spec)
    # The global agent, a checkpoint's copy and the one that validates it, then each thread's own.
    copies = 3 + (run.thread_count if run.thread_count > 1 else 0)
    persistent = copies * _weight_bytes(config, spec)
    if choose_backend(dataclasses.replace(spec, config=config.environment)) == "subprocess":
        persistent += min(run.environment_count, run.thread_count * MAX_PROCESSES) * _PROCESS
    persistent += min(run.process_count or 0, run.environment_count) * _PROCESS
    if evaluates_in_subprocesses(config.environment):
        persistent += _evaluation_process_bytes(
            tests.validation_episode_count, run.thread_count, run.environment_count
        )

    environments = run.environment_count // (run.thread_count if agent.is_asynchronous else 1)
    rows = batches.batch_size * spec.turns_per_round * (batches.big_batch_size or environments)
    minibatch = batches.minibatch_size or rows
    if agent.is_off_policy:
        sequences = config.updates.minibatch_count * (minibatch // agent.window.length)
        sampled = sequences * agent.window.size
        order = 0
    else:
        extra = sum(each.decisions_per_step() for each in agent.features)
        sampled = extra * batches.epoch_count * max(1, rows // minibatch)
        sampled += rows * agent.lookahead // agent.window.length
        is_recurrent = config.network.network_has_internal_state
        order = 4 * batches.epoch_count * (rows // batches.batch_size if is_recurrent else rows)
    update = (rows + sampled) * _decision_bytes(config, spec) + order
    tested = (tests.episode_count or 0) if tests.test_after_saving else 0
    return persistent + max(update, max(tests.validation_episode_count, tested) * _EPISODE)


def _check(config: TrainConfig, estimate: Estimate) -> None:
    """Raises if the estimate exceeds the machine's memory, naming the flags to lower.

    Those are the flags whose default would halve the estimate, then as many more as it takes.
    """
    if (needed := estimate(config)) <= machine_memory():
        return
    values, settings = flatten_config(config), settings_of(TrainConfig)
    sizes = flags_with(TrainConfig, Trait.SIZE)
    lowered: dict[str, Any] = {}

    def need(changes: dict[str, Any]) -> int:
        return estimate(build_config(TrainConfig, values | lowered | changes))

    # The defaults themselves may be too much, as with very large observations.
    for lower in ({name: settings[name].default for name in sizes}, dict.fromkeys(sizes, 1)):
        while (now := need({})) > machine_memory():
            left = {name: need({name: value}) for name, value in lower.items()}
            if left[best := min(left, key=left.__getitem__)] >= now:
                break
            lowered |= {
                name: lower[name] for name in sizes if name == best or 2 * left[name] <= now
            }
    raise _memory_error({name: values[name] for name in lowered}, needed)


def _memory_error(flags: dict[str, Any], needed: int) -> UserError:
    *others, last = [f"--{k}={format_value(v)}" for k, v in flags.items()] or ["This environment"]
    subject = f"{', '.join(others)} and {last}" if others else last
    advice = {0: "Shrink its observations.", 1: "Lower it."}.get(len(flags), "Lower them.")
    return UserError(
        f"{subject} would need at least {_gigabytes(needed)}, and this machine has "
        f"{_gigabytes(machine_memory())}. {advice}"
    )


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size < 1e24 else f"1e{int(math.log10(size)) - 9} GB"
