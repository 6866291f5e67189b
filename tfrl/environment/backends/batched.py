"""Opens the libraries that step many environments in one call: vector forms and EnvPool."""

import warnings

import gymnasium as gym

from tfrl.environment import extras
from tfrl.environment.backends.next_step import NextStepBackend
from tfrl.environment.factory import find_source
from tfrl.environment.spec import EnvironmentSpec
from tfrl.system.errors import UserError, one_line
from tfrl.system.seeds import short_seed


def open_vector_form(spec: EnvironmentSpec, count: int, seed: int) -> NextStepBackend | None:
    """Opens the environment's own vector form; None if it has none with next-step autoreset."""
    config = spec.config
    source = find_source(config)
    if callable(source) or not source.vector_entry_point or extras.family_of(source.id):
        return None
    arguments = dict(config.env_kwargs)
    if config.max_episode_steps:
        arguments["max_episode_steps"] = config.max_episode_steps
    try:
        vector = gym.make_vec(source, count, "vector_entry_point", **arguments)
    except TypeError:  # It takes other arguments than the single environment does.
        return None
    next_step = gym.vector.AutoresetMode.NEXT_STEP
    if vector.metadata.get("autoreset_mode", next_step) != next_step:
        vector.close()
        return None
    return NextStepBackend(spec, vector, count, seed)


def open_envpool(spec: EnvironmentSpec, count: int, seed: int) -> NextStepBackend:
    envpool = extras.import_extra("envpool", "envpool", "--env_backend=envpool")
    config = spec.config
    env_id, arguments = config.env_type.rpartition(":")[2], dict(config.env_kwargs)
    if spec.step_limit:
        arguments["max_episode_steps"] = spec.step_limit
    if env_id.startswith("ALE/"):
        env_id = env_id.removeprefix("ALE/")
        arguments = {"stack_num": config.frame_stack, "repeat_action_probability": 0.25} | arguments
    if env_id not in envpool.list_all_envs():
        raise UserError(f"EnvPool has no {env_id}. Use --env_backend=subprocess.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*precision lowered")
            vector = envpool.make_gymnasium(
                env_id, num_envs=count, seed=short_seed(seed) >> 1, **arguments
            )
            vector.observation_space  # noqa: B018 (it is built, and warns, on first use)
    except (TypeError, ValueError) as error:
        raise UserError(f"EnvPool refuses these --env_kwargs. {one_line(error)}") from None
    return NextStepBackend(spec, vector, count, seed=None)
