"""The arrays that a replay store needs, known before TensorFlow loads."""

import contextlib
import os
from pathlib import Path

import numpy as np

from tfrl.config.schema import ReplayConfig, TrainConfig
from tfrl.environment.actions import Action
from tfrl.environment.spec import EnvironmentSpec
from tfrl.errors import UserError
from tfrl.experience.arrays import flat_arrays
from tfrl.experience.composite import StoredSteps
from tfrl.networks.plan import plan_network

_BOOKKEEPING_BYTES = 9
"""For each row: its priority, and its share of the sum tree."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def row_count(config: ReplayConfig) -> int:
    """Evicting by priority leaves gaps. Spare rows let them be closed seldom, and all at once."""
    size = config.replay_buffer_size
    return size + size // 8 if config.replay_eviction == "lowest" else size


def blank_step(config: TrainConfig, spec: EnvironmentSpec) -> StoredSteps:
    """One decision's zeros, without a leading axis."""
    network, actions = config.network, spec.actions
    towers = 1 + plan_network(network, spec.observations).is_separate
    state_size = network.recurrent_size * (1 + (network.recurrent_cell == "lstm")) * towers
    number, flag = np.zeros((), network.parameters_type), np.zeros((), bool)
    return StoredSteps(
        observation=spec.observations.zeros(),
        mask=np.zeros(spec.mask_size, bool),
        action=Action(
            np.zeros(
                actions.choice_count, np.min_scalar_type(max(actions.choice_sizes, default=0))
            ),
            np.zeros(actions.number_count, number.dtype),
        ),
        active=np.zeros(actions.component_count, bool),
        steps=np.zeros((), np.min_scalar_type(spec.config.action_repeat)),
        terminated=flag,
        truncated=flag,
        reward=number,
        log_prob=number,
        value=number,
        target=number,
        state=np.zeros(state_size * network.network_has_internal_state, number.dtype),
        is_good=np.zeros(int(config.replay.replay_only_good_steps), bool),
        snapshot=np.zeros(spec.snapshot_size, np.uint8),
    )


def check_store_fits(config: TrainConfig, spec: EnvironmentSpec) -> None:
    row = sum(each.nbytes for each in flat_arrays(blank_step(config, spec))) + _BOOKKEEPING_BYTES
    needed, memory = row * row_count(config.replay), machine_memory()
    if needed > memory:
        raise UserError(
            f"--replay_buffer_size={config.replay.replay_buffer_size} would need "
            f"{needed / 1e9:,.1f} GB, at {row:,} bytes a step, and this machine has "
            f"{memory / 1e9:,.1f} GB. Lower it to about {int(float(f'{memory / row / 2:.1g}'))}."
        )


def machine_memory() -> float:
    """In bytes: the machine's, or its container's if that is less."""
    limits = [np.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)
