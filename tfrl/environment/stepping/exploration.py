"""Exploration noise, which each thread draws for a whole rollout at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.spaces.actions import ActionSpec


class PolicyNoise:
    """Noise with which actions are samples of the policy's own distribution."""

    def __init__(self, actions: ActionSpec, generator: np.random.Generator) -> None:
        self._actions, self.generator = actions, generator

    def draw(self, shape: tuple[int, int], dtype: Any) -> np.ndarray:
        """Noise [T, B, ...], as `ActionSpec.sample` takes it."""
        return self._actions.draw_noise(self.generator, shape, dtype)

    def count(self, is_over: np.ndarray) -> None:
        """Is told which decisions of a rollout ended an episode: bool [T, B]."""

    def state(self) -> dict[str, Any]:
        return {"generator": self.generator.bit_generator.state}

    def restore(self, state: dict[str, Any]) -> None:
        self.generator.bit_generator.state = state["generator"]


class NoiseSettings(NamedTuple):
    decay: float = 1.0
    """The fraction of the scale that is left after each episode."""
    reversion: float | None = None
    """An Ornstein-Uhlenbeck process's mean reversion. None gives independent Gaussian noise."""


class AdditiveNoise(PolicyNoise):
    """Noise for continuous actions, in units of the policy's standard deviation."""

    def __init__(
        self,
        actions: ActionSpec,
        generator: np.random.Generator,
        settings: NoiseSettings,
        width: int,
        random_decisions: int,
    ) -> None:
        """random_decisions: how many of each environment's first actions are uniform."""
        super().__init__(actions, generator)
        self._settings, self._random_decisions = settings, random_decisions
        self._episodes = np.zeros(width, np.int64)
        self._drift = np.zeros((width, actions.number_count))

    def draw(self, shape: tuple[int, int], dtype: Any) -> np.ndarray:
        own, noise = self._settings, super().draw(shape, np.float64)
        if own.reversion is not None:
            kept = 1 - own.reversion
            for row in noise:  # Scaled so that its standard deviation in the long run stays 1.
                row[:] = self._drift = kept * self._drift + np.sqrt(1 - kept**2) * row
        noise *= own.decay ** self._episodes[:, None]
        is_random = np.zeros((*shape, 1))
        warm_up = slice(max(0, self._random_decisions))
        noise[warm_up] = self.generator.uniform(-1, 1, noise[warm_up].shape)
        is_random[warm_up] = 1
        self._random_decisions -= len(noise)
        return np.concatenate([noise, is_random], axis=-1, dtype=dtype)

    def count(self, is_over: np.ndarray) -> None:
        self._episodes += is_over.sum(0)

    def state(self) -> dict[str, Any]:
        own = {"episodes": self._episodes, "drift": self._drift, "random": self._random_decisions}
        return super().state() | own

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._episodes, self._drift = state["episodes"], state["drift"]
        self._random_decisions = state["random"]


class EpsilonGreedy(PolicyNoise):
    """Noise that now and then replaces the best action of Q-values with a random legal one."""

    def __init__(
        self,
        actions: ActionSpec,
        generator: np.random.Generator,
        epsilon_at: Callable[[int], float],
        global_step: int,
        steps_per_row: int,
    ) -> None:
        """steps_per_row: the global steps that pass while each environment makes one decision."""
        super().__init__(actions, generator)
        self._epsilon_at, self._step, self._steps_per_row = epsilon_at, global_step, steps_per_row

    def draw(self, shape: tuple[int, int], dtype: Any) -> np.ndarray:
        steps = (self._step + row * self._steps_per_row for row in range(shape[0]))
        epsilon = np.array([self._epsilon_at(step) for step in steps])[:, None, None]
        self._step += shape[0] * self._steps_per_row
        return self._actions.epsilon_noise(self.generator, shape, dtype, epsilon)

    def state(self) -> dict[str, Any]:
        return super().state() | {"step": self._step}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._step = state["step"]
