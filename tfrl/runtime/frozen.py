"""A stored policy that plays one move at a time, as an opponent."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.environment.actions import ActionSpec
from tfrl.environment.masks import METHOD
from tfrl.environment.observations import Observation, ObservationSpec, stack_observations
from tfrl.environment.rollout import Actor
from tfrl.environment.spec import EnvironmentSpec
from tfrl.errors import UserError
from tfrl.runtime import run_folder
from tfrl.runtime.checkpoints import Checkpoints
from tfrl.runtime.startup import import_tensorflow


class FrozenPolicy:
    """Samples its actions, so that games differ."""

    def __init__(self, log_dir: str, checkpoint: str, game: gym.Env) -> None:
        try:
            folder = run_folder.find_run(log_dir)
        except UserError:
            raise UserError(
                f"The opponent '{log_dir}' is neither 'random' nor a run's folder."
            ) from None
        self._spec, self._actor = _load(folder.resolve(), checkpoint, _Spaces(game))

    def new_game(self) -> Callable[[Any, np.ndarray, np.random.Generator], Any]:
        observations, actions = self._spec.observations, self._spec.actions
        seen: Observation | None = None
        state = self._actor.initial_state(1)

        def move(observation: Any, mask: np.ndarray, generator: np.random.Generator) -> Any:
            nonlocal seen, state
            seen = observations.stack(observations.read(observation), seen)
            policy, _, state = self._actor(stack_observations([seen]), mask[None], state)
            noise = actions.draw_noise(generator, (1,), state.dtype)
            return actions.decode(actions.sample(policy, noise))[0]

        return move


class _Spaces:
    """A game's spaces as a cache key. Gymnasium's spaces are not hashable."""

    def __init__(self, game: gym.Env) -> None:
        self.both = game.observation_space, game.action_space

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Spaces) and self.both == other.both


@functools.lru_cache(maxsize=8)
def _load(folder: Path, checkpoint: str, spaces: _Spaces) -> tuple[EnvironmentSpec, Actor]:
    """Cached, so that all environments of a process face the same weights."""
    config = run_folder.read_config(folder)
    if config.environment.env_wrappers:
        raise UserError(f"The run in {folder} cannot be an opponent without its --env_wrappers.")
    weights = Checkpoints(folder).choose(checkpoint).weights
    observations = ObservationSpec(
        spaces.both[0], config.environment, config.network.parameters_type
    )
    spec = EnvironmentSpec(
        config.environment, False, observations, ActionSpec(spaces.both[1]), METHOD
    )
    import_tensorflow()
    from tfrl.algorithms.agent import Agent, make_compiler

    agent = Agent(config, spec, make_compiler(config, spec))
    agent.load(weights)
    return spec, agent.actor(critic=False)
