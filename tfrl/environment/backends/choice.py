"""Chooses the back end that steps the training environments, and opens the Python ones."""

from tfrl.config.schema import EnvironmentConfig
from tfrl.environment import extras
from tfrl.environment.backends.in_process import InProcessVector, Season
from tfrl.environment.backends.next_step import open_envpool, open_vector_form
from tfrl.environment.backends.spawned import SpawnedVector
from tfrl.environment.backends.vector import VectorEnvironment
from tfrl.environment.factory import has_splits
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import Supervision
from tfrl.environment.worlds.twins import TWINS
from tfrl.errors import UserError


def choose_backend(spec: EnvironmentSpec) -> str:
    wanted = spec.config.env_backend
    if wanted == "auto":
        python = "subprocess" if spec.config.env_restarts else "gymnasium"
        return python if _graph_obstacle(spec) else "graph"
    obstacles = {"graph": _graph_obstacle, "envpool": _batched_obstacle}
    if wanted in obstacles and (obstacle := obstacles[wanted](spec)):
        raise UserError(f"--env_backend={wanted} cannot serve {obstacle}. Use --env_backend=auto.")
    if wanted == "envpool":
        extras.import_extra("envpool", "envpool", "--env_backend=envpool")
    return wanted


def open_vector(
    spec: EnvironmentSpec, backend: str, indices: range, season: Season, supervision: Supervision
) -> VectorEnvironment:
    seed = spec.usable_seed(season.plan.start(indices[0]).seed)
    if backend == "subprocess":
        return SpawnedVector(spec, indices, season, supervision)
    if backend == "envpool":
        return open_envpool(spec, len(indices), seed)
    may_batch = spec.config.use_vector_form and not _batched_obstacle(spec)
    may_batch = may_batch and not spec.has_statistics and not has_splits(spec.config)
    vector_form = open_vector_form(spec, len(indices), seed) if may_batch else None
    return vector_form or InProcessVector(spec, indices, season)


def _graph_obstacle(spec: EnvironmentSpec) -> str | None:
    config = spec.config
    if not spec.is_graph_world and config.env_type not in TWINS:
        return f"{config.env_type}, which has no graph twin (these do: {', '.join(TWINS)})"
    flags = ("env_wrappers", "frame_stack", "terminal_on_life_loss")
    return _first_changed(config, flags if spec.is_graph_world else ("env_kwargs", *flags))


def _batched_obstacle(spec: EnvironmentSpec) -> str | None:
    """What needs each environment stepped and reset on its own."""
    if spec.mask_source or spec.dataset_size:
        return "action masks" if spec.mask_source else "a data set"
    if spec.reward_shape:
        return "a reward vector"
    if spec.snapshot_size:
        return "--replay_snapshots"
    stacks_itself = spec.config.env_type.startswith("ALE/")
    flags = ("env_wrappers", "action_repeat", "ensemble_repeats")
    return _first_changed(spec.config, flags if stacks_itself else (*flags, "frame_stack"))


def _first_changed(config: EnvironmentConfig, flags: tuple[str, ...]) -> str | None:
    plain = EnvironmentConfig()
    return next((f"--{f}" for f in flags if getattr(config, f) != getattr(plain, f)), None)
