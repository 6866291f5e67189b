"""Makes a seed repeat the episodes of an environment that draws from shared generators.

Each instance gets private states of those generators, seeded for each episode, which stand in
while its code runs. Its episodes then depend neither on its neighbours nor on the threads.
"""

import dataclasses
import secrets
from collections.abc import Callable, Collection
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.opening.factory import make_environment
from tfrl.environment.opening.raw_reward import layers_of
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.nesting import leaves
from tfrl.system import seeds
from tfrl.system.errors import CannotOpen
from tfrl.system.global_generators import NUMPY, PYTHON, GlobalGenerators, global_states

SPACES = "its spaces' sample()"
ALL_GENERATORS = frozenset((NUMPY, PYTHON, SPACES))


class PrivateGenerators:
    """One environment's own states of the shared generators of these kinds."""

    def __init__(self, env: gym.Env, kinds: Collection[str]) -> None:
        self._globals = GlobalGenerators(0, kinds)
        self._spaces = _spaces_of(env) if SPACES in kinds else []
        self._for_spaces = seeds.generator(0, "spaces")
        self._seed = 0

    def seed(self, seed: int) -> None:
        self._seed = seed
        self._globals.seed(seed)
        if self._spaces:
            self._for_spaces = seeds.generator(seed, "spaces")

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, drawing from the private states."""

        def call(*arguments: Any, **named: Any) -> Any:
            with self._globals:
                for space in self._spaces:  # A class's spaces belong to all its instances.
                    space._np_random = self._for_spaces
                return function(*arguments, **named)

        return call

    def drawn_from(self) -> frozenset[str]:
        """The kinds that were used since the last `seed`."""
        with self._globals:
            now = global_states() | {SPACES: self._for_spaces.bit_generator.state}
        with GlobalGenerators(self._seed):
            unused = seeds.generator(self._seed if self._spaces else 0, "spaces")
            before = global_states() | {SPACES: unused.bit_generator.state}
        return frozenset(kind for kind in now if now[kind] != before[kind])


def make_seeded(
    config: EnvironmentConfig, training: bool, render: bool, seed: int
) -> tuple[gym.Env, bool]:
    """Makes an environment under seeded global generators. Also says whether it drew from them."""
    with GlobalGenerators(seed):
        before = global_states()
        try:
            return make_environment(config, training, render), global_states() != before
        except CannotOpen:
            if global_states() == before:
                raise
    # It may have drawn a port or a file name, which an earlier run with this seed has taken.
    with GlobalGenerators(secrets.randbits(63)):
        return make_environment(config, training, render), True


def seed_own_generator(env: gym.Env, seed: int) -> None:
    """Seeds `np_random`, keeping its kind: ports from Gym call a RandomState's methods."""
    own: Any = env.unwrapped._np_random
    if own is None or type(own) is np.random.Generator:
        gym.Env.reset(env.unwrapped, seed=seed)
    elif isinstance(own, np.random.RandomState):
        own.seed(seeds.short_seed(seed))


def with_private_generators(spec: EnvironmentSpec) -> EnvironmentSpec:
    """The spec, for instances that may draw from any shared generator, however rarely."""
    return dataclasses.replace(spec, shared_generators=ALL_GENERATORS)


def _spaces_of(env: gym.Env) -> list[gym.Space]:
    """The leaves of every space that the environment, its wrappers or their classes hold."""
    holders = [each for layer in layers_of(env) for each in (layer, *type(layer).__mro__)]
    held = [value for each in holders for value in getattr(each, "__dict__", {}).values()]
    return [leaf for each in held if isinstance(each, gym.Space) for _, leaf in leaves(each)]
