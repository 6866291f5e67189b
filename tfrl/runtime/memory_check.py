"""Refuses sizes that cannot fit in memory, before anything is allocated. No TensorFlow.

Every figure is a lower bound: it counts only what is certainly written and alive at one time, so
a run that would fit is never refused. Python's integers keep absurd sizes from overflowing.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.config.fields import flatten_config, format_value, settings_of
from tfrl.config.schema import TrainConfig
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.backends.spawned import MOST_PROCESSES
from tfrl.environment.factory import find_source
from tfrl.environment.observations import ObservationSpec
from tfrl.environment.probe import describe
from tfrl.environment.spec import EnvironmentSpec
from tfrl.errors import UserError
from tfrl.experience.arrays import flat_arrays
from tfrl.experience.replay_store import row_count
from tfrl.experience.store_layout import blank_step
from tfrl.networks.plan import HeadPlan, plan_network

Sizes = Mapping[str, Any]
"""Settings by flag name, so that blame can try other values."""

# The least that Python's own objects take, in bytes.
_ENVIRONMENT, _EPISODE, _TEST_THREAD, _ARRAY = 500, 300, 500, 96
_AGENT, _PROCESS = 20_000, 10_000_000
_BOOKKEEPING_BYTES = 9
"""For each row of the replay store: its priority, and its share of the sum tree."""
_OPTIMIZER_SLOTS = {
    **dict.fromkeys(("adam", "adamw", "adamax", "nadam", "adadelta"), 2),
    **dict.fromkeys(("rmsprop", "adagrad", "lion"), 1),
}
_SIZE_FLAGS = (
    *("environment_count", "thread_count", "batch_size", "big_batch_size", "minibatch_size"),
    *("epoch_count", "action_repeat", "frame_stack", "hidden_sizes", "recurrent_size"),
    *("intrinsic_size", "training_state_size", "replay_buffer_size", "replay_sequence_length"),
    *("validation_episode_count", "episode_count", "auxiliary_batch_size"),
    *("minibatch_count", "n_step"),
)
_HARMLESS_TO_PROBE = 64
"""Stacked frames or repeats."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def check_before_probing(config: TrainConfig, trains: bool = True) -> None:
    """Ahead of `describe`, which builds a whole stack of frames and plays a whole repeat."""
    environment, float_type = config.environment, config.network.parameters_type
    if max(environment.frame_stack, environment.action_repeat) <= _HARMLESS_TO_PROBE:
        return
    single = dataclasses.replace(environment, frame_stack=1, action_repeat=1)
    spec = describe(single, float_type)
    frame = spec.observations.bytes_per_step

    def one_decision(sizes: Sizes) -> int:
        return max(sizes["frame_stack"] * (frame + _ARRAY), 8 * sizes["action_repeat"])

    _check(one_decision, flatten_config(config))
    observations = ObservationSpec(spec.observations.space, environment, float_type)
    spec = dataclasses.replace(spec, config=environment, observations=observations)
    (check_fits_memory if trains else check_agent_fits)(config, spec)


def check_fits_memory(config: TrainConfig, spec: EnvironmentSpec) -> None:
    """For training, with its validations and tests."""
    if config.cluster.ray_address:  # Only the networks and a store are sure to be on this machine.
        check_agent_fits(config, spec)
        if config.has_store and not config.cluster.ray_replay_actor:
            check_store_fits(config, spec)
        return
    estimate, sizes = Estimate(config, spec), flatten_config(config)
    _check(estimate.training, sizes)  # First, since measuring a stored step allocates one.
    if config.has_store:
        check_store_fits(config, spec)
        _check(functools.partial(estimate.training, stored_row=_stored_row(config, spec)), sizes)


def check_agent_fits(config: TrainConfig, spec: EnvironmentSpec) -> None:
    """For commands that only build the network."""
    _check(Estimate(config, spec).agent, flatten_config(config))


def check_test_fits(episode_count: int, thread_count: int, environment_count: int | None) -> None:
    """For `tfrl test`, whose network has fitted before."""

    def test(sizes: Sizes) -> int:
        threads = min(sizes["thread_count"], environment_count or sizes["thread_count"])
        return (sizes["episode_count"] or 0) * _EPISODE + threads * _TEST_THREAD

    _check(test, {"episode_count": episode_count, "thread_count": thread_count})


def check_store_fits(config: TrainConfig, spec: EnvironmentSpec) -> None:
    row = _stored_row(config, spec)
    needed, memory = row * row_count(config.replay), machine_memory()
    if needed > memory:
        raise UserError(
            f"--replay_buffer_size={config.replay.replay_buffer_size} would need "
            f"{_gigabytes(needed)}, at {row:,} bytes a step, and this machine has "
            f"{_gigabytes(memory)}. Lower it to about {int(float(f'{memory / row / 2:.1g}'))}."
        )


def machine_memory() -> float:
    """In bytes: the machine's, or its container's if that is less."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


class NetworkSize(NamedTuple):
    """In numbers. Kernels of convolutions, and users' layers, are left out."""

    weights: int
    trained: int
    widest: int
    """The largest layer's output, for one decision."""
    activations: int
    """The outputs that the backward pass needs, for one decision."""


class Estimate:
    """Bytes, for this run with any sizes."""

    def __init__(self, config: TrainConfig, spec: EnvironmentSpec) -> None:
        self._config, self._spec = config, spec
        self._plan = plan_network(config.network, spec.observations)
        automatic = dataclasses.replace(config.network, hidden_sizes=None)
        self._automatic_sizes = plan_network(automatic, spec.observations).hidden_sizes
        self._number = np.dtype(config.network.parameters_type).itemsize
        self._frame = spec.observations.bytes_per_step // spec.observations.frame_stack
        self._outputs = spec.actions.logit_count + spec.actions.number_count
        device = config.run.device
        has_gpu = device.startswith("gpu") or any(map(os.path.exists, _GPU_DRIVERS))
        self._computes_here = device == "cpu" or not has_gpu
        """A GPU has its own memory, of a size that only TensorFlow knows."""

    def agent(self, sizes: Sizes) -> int:
        return self.network(sizes).weights * self._number * self._computes_here

    def training(self, sizes: Sizes, stored_row: int = 0) -> int:
        """What lasts for the whole run, and the largest of the stages that follow each other."""
        config, network, threads = self._config, self.network(sizes), sizes["thread_count"]
        weights = network.weights * self._number
        slots = network.trained * self._number * _OPTIMIZER_SLOTS.get(sizes["optimizer"], 0)
        # The global agent and the judge of checkpoints, then each thread's own.
        copies = 2 + (threads if config.is_asynchronous or threads > 1 else 0)
        agents = weights * copies + slots * (1 + threads * config.is_asynchronous)
        lasting = agents * self._computes_here + threads * _AGENT + self._environments(sizes)
        tested = (sizes["episode_count"] or 0) * sizes["test_after_saving"]
        episodes = max(sizes["validation_episode_count"], tested)
        stages = (
            self._rollout(sizes, network),
            self._update(sizes, network),
            weights + slots + episodes * _EPISODE,  # A checkpoint, while it is judged.
        )
        return lasting + stored_row * self._stored_steps(sizes) + max(stages)

    def network(self, sizes: Sizes) -> NetworkSize:
        plan, given = self._plan, sizes["hidden_sizes"]
        hidden = list(self._automatic_sizes if given is None else given)
        encoders = [self._encoder(each, sizes["frame_stack"]) for each in plan.heads]
        features = sum(each[0] for each in encoders)
        tower, width, outputs = 0, 1, []
        if not plan.user_layer:
            first = hidden.pop(0)
            tower, width = features * first, first * len(encoders)
            outputs = [*(each[1] for each in encoders), *[first] * len(encoders)]
        if sizes["network_has_internal_state"]:
            size, gates = sizes["recurrent_size"], 4 if sizes["recurrent_cell"] == "lstm" else 3
            tower, width = tower + (width + size) * size * gates, size
            outputs.append(size)
        target = predictor = 0
        if sizes["intrinsic_reward"]:
            size, summary = sizes["intrinsic_size"], sizes["training_state_size"]
            target = (features + len(encoders) * size) * size
            predictor = target + size * size
            tower, width = tower + (size + 1) * size * summary, width + summary
        widths = [width, *hidden]
        tower += sum(a * b for a, b in itertools.pairwise(widths))
        outputs += hidden
        towers = 1 + plan.is_separate
        trained = tower * towers + widths[-1] * (self._outputs + 1) + predictor
        novelty = sizes["intrinsic_size"] * sizes["intrinsic_reward"]
        # XLA may finish with one tower before it starts on the other.
        return NetworkSize(trained + target, trained, max([novelty, *outputs]), sum(outputs))

    def _encoder(self, plan: HeadPlan, frame_stack: int) -> tuple[int, int]:
        """The features that reach its dense layer, and the outputs of its first convolution."""
        head, stacked = plan.head, self._spec.observations.frame_stack
        if head.kind == "category":
            low, high = (each[0] if stacked > 1 else each for each in (head.low, head.high))
            return int(np.sum(high - low + 1)) * frame_stack, 0
        if not plan.keeps_grid:
            return head.size // stacked * frame_stack, 0
        sides = head.image_shape[:2]
        if plan.encoder == "small_cnn":
            return 16 * math.prod(sides), 16 * math.prod(sides)
        if plan.encoder == "impala":
            return 32 * math.prod(-(-side // 8) for side in sides), 16 * math.prod(sides)
        first = [max(side - 8, 0) // 4 + 1 for side in sides]
        last = [max(max(side - 4, 0) // 2 - 1, 1) for side in first]
        return 64 * math.prod(last), 32 * math.prod(first)

    def _decision(self, sizes: Sizes) -> int:
        """In a batch. Final observations are mostly zeros that were never written."""
        actions = self._spec.actions
        action = 4 * actions.choice_count + self._number * actions.number_count
        figures = 4 * self._number + 14  # Reward, values and probability; return, steps and ends.
        return self._frame * sizes["frame_stack"] + self._spec.mask_size + action + figures

    def _rollout(self, sizes: Sizes, network: NetworkSize) -> int:
        """One thread's, while it is scored."""
        rows = sizes["batch_size"] * max(1, sizes["environment_count"] // sizes["thread_count"])
        outcome = 16 + 8 * sizes["action_repeat"]
        scoring = self._number * max(network.widest * self._computes_here, self._outputs)
        return rows * (self._decision(sizes) + outcome + scoring)

    def _update(self, sizes: Sizes, network: NetworkSize) -> int:
        """One team's."""
        if self._config.warmup_steps >= sizes["max_timestep"]:
            return 0
        share = max(1, sizes["environment_count"] // sizes["thread_count"])
        team = share if self._config.is_asynchronous else sizes["environment_count"]
        length, width = sizes["batch_size"], sizes["big_batch_size"] or team
        rows = length * width
        batch = rows * self._decision(sizes)
        sequence = length if sizes["network_has_internal_state"] else 1
        samples, most = rows // sequence, max(1, (sizes["minibatch_size"] or rows) // sequence)
        minibatch = samples // -(-samples // most) * sequence
        gradient = minibatch * network.activations * self._number * self._computes_here
        order = 4 * sizes["epoch_count"] * samples
        joined = batch * (width > share + 1)  # Its parts live until they are joined.
        drawn = 0
        if self._stored_steps(sizes) > sizes["replay_start"]:
            drawn = width * max(length, sizes["replay_sequence_length"]) * self._decision(sizes)
        if self._config.is_off_policy:
            draws = sizes["minibatch_count"] * (sizes["minibatch_size"] or rows)
            return batch + draws * (sizes["n_step"] or 1) * self._decision(sizes)
        if sizes["auxiliary_tasks"]:
            lessons = sizes["auxiliary_batch_size"] * sizes["epoch_count"] * -(-samples // most)
            order += lessons * self._decision(sizes)
        return batch + max(joined, order + gradient, drawn)

    def _stored_steps(self, sizes: Sizes) -> int:
        """By the run's end. Rows that are never written take no memory."""
        is_choosy = sizes["replay_only_best_batches"] or sizes["replay_only_good_steps"]
        if not sizes["replay_mean"] or is_choosy or sizes["replay_hold_out"]:
            return 0
        config = self._config
        decisions = (sizes["max_timestep"] - config.warmup_steps) // sizes["action_repeat"]
        longest = self._spec.step_limit if sizes["episode_return"] else config.composite_length
        waiting = sizes["environment_count"] * (longest or 0)
        return max(0, min(sizes["replay_buffer_size"], decisions - waiting))

    def _environments(self, sizes: Sizes) -> int:
        count = sizes["environment_count"]
        if self._spec.config.env_backend == "subprocess":
            processes = min(count, sizes["thread_count"] * MOST_PROCESSES)
            return count * _ENVIRONMENT + processes * _PROCESS
        return count * _ENVIRONMENT * self._has_an_object_for_each

    @functools.cached_property
    def _has_an_object_for_each(self) -> bool:
        """Batched back ends keep a few numbers for an environment, which rollouts dwarf."""
        if choose_backend(self._spec) != "gymnasium":
            return False
        config = self._spec.config
        if not config.use_vector_form:
            return True
        # Opening a factory would run the user's code.
        return not (config.factory or getattr(find_source(config), "vector_entry_point", None))


def _stored_row(config: TrainConfig, spec: EnvironmentSpec) -> int:
    return sum(each.nbytes for each in flat_arrays(blank_step(config, spec))) + _BOOKKEEPING_BYTES


def _check(estimate: Callable[[Sizes], int], sizes: Sizes) -> None:
    needed, memory = estimate(sizes), machine_memory()
    if needed <= memory:
        return
    blamed = [f"--{name}={format_value(sizes[name])}" for name in _blame(estimate, sizes, memory)]
    *others, last = blamed or ["This environment"]
    subject = f"{', '.join(others)} and {last}" if others else last
    advice = "Lower them." if others else "Lower it." if blamed else "Shrink its observations."
    raise UserError(
        f"{subject} would need at least {_gigabytes(needed)}, and this machine has "
        f"{_gigabytes(memory)}. {advice}"
    )


def _blame(estimate: Callable[[Sizes], int], sizes: Sizes, memory: float) -> list[str]:
    """Flags whose default would halve the need, then as many more as it takes to fit."""
    settings = settings_of(TrainConfig)
    defaults = {name: settings[name].default for name in _SIZE_FLAGS if name in sizes}
    # Where the defaults themselves are too much, as with very large observations.
    least = {name: (1,) if name == "hidden_sizes" else 1 for name in defaults}
    blamed: list[str] = []
    for lower in (defaults, least):
        while (needed := estimate(sizes)) > memory:
            left = {name: estimate({**sizes, name: value}) for name, value in lower.items()}
            ranked = sorted((name for name in left if left[name] < needed), key=left.__getitem__)
            if not ranked:
                break
            chosen = [name for name in ranked if 2 * left[name] <= needed] or ranked[:1]
            blamed += [name for name in chosen if name not in blamed]
            sizes = {**sizes, **{name: lower[name] for name in chosen}}
    return blamed


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size < 1e24 else f"1e{int(math.log10(size)) - 9} GB"
