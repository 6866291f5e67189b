"""Chooses the back end that steps the environments, and opens the Python ones."""

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.backends.base import Backend, SeededBackend
from tfrl.environment.backends.batched import (
    has_vector_form,
    open_envpool,
    open_vector_form,
    stacks_itself,
)
from tfrl.environment.backends.subprocesses import SubprocessBackend
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.graph_world import TWINS
from tfrl.environment.opening import extras
from tfrl.environment.opening.factory import has_splits
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.parts import open_in_process
from tfrl.environment.supervisor import Supervisor
from tfrl.system.errors import UserError

ORIGINALS = "originals"
"""The back end that takes over from an imitation, once a hook reaches for the environments."""


def choose_backend(spec: EnvironmentSpec) -> str:
    """Resolves --env_backend=auto, and refuses a back end that cannot run this environment."""
    wanted = spec.config.env_backend
    if wanted == "auto":
        python = "subprocess" if spec.config.env_restarts else "gymnasium"
        return python if _why_not_graph(spec) else "graph"
    checks = {"graph": _why_not_graph, "envpool": _why_not_batched}
    if wanted in checks and (reason := checks[wanted](spec)):
        raise UserError(
            f"--env_backend={wanted} does not support {reason}. Use --env_backend=auto."
        )
    if wanted == "envpool":
        extras.import_extra("envpool", "envpool", "--env_backend=envpool")
    return wanted


def is_controllable(spec: EnvironmentSpec, backend: str) -> bool:
    """Whether it steps the user's own objects, and not an imitation that a hook cannot reach."""
    if backend == "graph":
        return spec.is_graph_world
    return backend == "subprocess" or (backend == "gymnasium" and not may_use_vector_form(spec))


def open_backend(
    spec: EnvironmentSpec,
    backend: str,
    indices: range,
    source: EpisodeSource,
    supervisor: Supervisor,
) -> Backend:
    """Opens a Python back end for the training environments with these indices."""
    seed = spec.usable_seed(source.plan.start(indices[0]).seed)
    if backend == "subprocess":
        return SubprocessBackend(spec, indices, source, supervisor)
    if backend == "envpool":
        return open_envpool(spec, len(indices), seed)
    may_imitate = backend != ORIGINALS and may_use_vector_form(spec)
    vector_form = open_vector_form(spec, len(indices), seed) if may_imitate else None
    return vector_form or open_in_process(spec, indices, source)


def may_use_vector_form(spec: EnvironmentSpec) -> bool:
    """Whether training steps the environments in one object, if that opens. It cannot be split."""
    if not spec.config.use_vector_form or _why_not_batched(spec) or spec.has_statistics:
        return False
    if spec.shared_generators or spec.interference or has_splits(spec.config):
        return False
    return has_vector_form(spec)


def evaluates_in_subprocesses(config: EnvironmentConfig) -> bool:
    if config.factory and not config.factory.is_picklable:
        return False
    return config.env_backend == "subprocess" or config.env_restarts > 0


def open_seeded_backend(
    spec: EnvironmentSpec, source: EpisodeSource, supervisor: Supervisor
) -> SeededBackend:
    """Opens a back end for evaluation. Batched ones cannot seed each episode, so the in-process
    back end replaces them, on the Gymnasium environment that they imitate.
    """
    indices = range(source.environment_count)
    if evaluates_in_subprocesses(spec.config):
        return SubprocessBackend(spec, indices, source, supervisor)
    return open_in_process(spec, indices, source)


def _why_not_graph(spec: EnvironmentSpec) -> str | None:
    """What rules out the graph back end, for a message; None if nothing does."""
    config = spec.config
    if not spec.is_graph_world and config.env_type not in TWINS:
        return f"{config.env_type}, which has no graph twin (these do: {', '.join(TWINS)})"
    if spec.observations.sets:
        return "sets or graphs"
    flags = ("env_wrappers", "frame_stack", "terminal_on_life_loss")
    return _first_changed(config, flags if spec.is_graph_world else ("env_kwargs", *flags))


def _why_not_batched(spec: EnvironmentSpec) -> str | None:
    """What rules out vector forms and EnvPool, by needing each environment stepped on its own."""
    if spec.turns_per_round > 1:
        return "several agents"
    if spec.observations.sets:
        return "sets or graphs"
    if spec.mask_source or spec.items:
        return "action masks" if spec.mask_source else "a data set"
    if spec.reward_shape:
        return "a reward vector"
    if spec.snapshot_size:
        return "--replay_snapshots"
    if spec.config.switching:
        return "--ensemble_repeats"
    flags = ("env_wrappers", "action_repeat")
    return _first_changed(spec.config, flags if stacks_itself(spec) else (*flags, "frame_stack"))


def _first_changed(config: EnvironmentConfig, flags: tuple[str, ...]) -> str | None:
    if config.columns:
        return "a policy that began with a log's columns"
    plain = EnvironmentConfig()
    return next((f"--{f}" for f in flags if getattr(config, f) != getattr(plain, f)), None)
