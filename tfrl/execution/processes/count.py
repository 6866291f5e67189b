"""Resolves --process_count."""

from typing import NamedTuple

import psutil

from tfrl.algorithms.config import LearningConfig
from tfrl.config.environment import EnvironmentConfig
from tfrl.config.network import NetworkConfig
from tfrl.config.run import RunConfig
from tfrl.environment import rewards
from tfrl.environment.backends.choice import evaluates_in_subprocesses, may_use_vector_form
from tfrl.environment.opening.sources import find_source
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.plan import plan_network
from tfrl.system.errors import UserError
from tfrl.system.machine import core_count
from tfrl.system.processes.child import is_child
from tfrl.system.tensorflow_setup import owns_process

PROCESS_BYTES = 100_000_000
"""The most that a worker process takes, besides its environments."""
_WORTHWHILE_SECONDS = 10.0
"""Less does not repay their start. It is at the survey's pace, a few times below training's."""
_WORTHWHILE_VALIDATION = 0.5
"""In seconds. A process that validates during training holds nothing up, so it pays sooner."""
_TYPICAL_EPISODE = 200
_LIBRARIES = ("gymnasium", "gymnasium_robotics", "minigrid", "tfrl")


class Processes(NamedTuple):
    """A command's worker processes."""

    number: int = 0
    only_evaluate: bool = False
    """Whether training steps in none of them, so that they can validate meanwhile."""


def choose_process_count(
    wanted: int | None, config: LearningConfig, spec: EnvironmentSpec, steps: int, most: int
) -> int:
    """steps: about how many Python steps the command takes. most: its environments at a time."""
    if wanted == 0:
        return 0
    if wanted is not None:
        if obstacle := _obstacle(config.network, spec):
            raise UserError(
                f"--process_count={wanted} does not work with {obstacle}. "
                "Give --process_count=auto."
            )
        return min(wanted, most)
    if steps * spec.step_seconds < _WORTHWHILE_SECONDS:
        return 0
    count = min(_most_processes(config, spec), most)
    return count if count > 1 or config.run.overlap else 0


def validation_pays_for_a_process(
    config: LearningConfig, spec: EnvironmentSpec, steps: int
) -> bool:
    """For a run that `auto` gives no others. steps: about how many all its validations take."""
    is_long = steps * spec.step_seconds >= _WORTHWHILE_VALIDATION
    return is_long and _most_processes(config, spec) > 1


def _most_processes(config: LearningConfig, spec: EnvironmentSpec) -> int:
    """How many `auto` may start."""
    if _obstacle(config.network, spec) or spec.uses_tensorflow:
        return 0
    # A Python caller may watch or steer its own code, which a copy elsewhere would not notice.
    if not owns_process() and runs_users_code(spec.config):
        return 0
    if is_child() or config.run.compilation == "eager":  # Other seeds' runs; or debugging.
        return 0
    return min(core_count(), psutil.virtual_memory().available // (4 * PROCESS_BYTES))


def trains_in_processes(spec: EnvironmentSpec, run: RunConfig) -> bool:
    """A vector form cannot be divided, so its process would only take turns with a lone learner."""
    return run.thread_count > 1 or run.overlap or not may_use_vector_form(spec)


def evaluation_steps(spec: EnvironmentSpec, episodes: int) -> int:
    return episodes * (1 if spec.items else spec.step_limit or _TYPICAL_EPISODE)


def _obstacle(network: NetworkConfig, spec: EnvironmentSpec) -> str | None:
    """What keeps the environments in the learner's process, for a message; None if nothing does."""
    if not plan_network(network, spec.observations).runs_in_numpy:
        return "convolutions or your own layer, which act through TensorFlow"
    if spec.is_graph_world:
        return "a graph world"
    if spec.config.factory and not spec.config.factory.is_picklable:
        return "an environment factory that cannot be pickled"
    if evaluates_in_subprocesses(spec.config):
        return "--env_backend=subprocess or --env_restarts, which start processes of their own"
    return "an environment whose instances take turns" if spec.interference else None


def runs_users_code(config: EnvironmentConfig) -> bool:
    """Whether the environment is anything but a library's own, as registered."""
    source = find_source(config)
    if callable(source) or config.env_wrappers or source.additional_wrappers:
        return True
    is_plain = rewards.is_built_in(config.extrinsic_reward_manipulator)
    return not (is_plain and str(source.entry_point).partition(".")[0] in _LIBRARIES)
