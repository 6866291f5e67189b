"""What algorithms and loss terms have in common."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import NetworkView
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.model import Outputs
from tfrl.networks.network import Network
from tfrl.system.errors import UserError, describe_user_error
from tfrl.system.lazy import tf

Losses = Any
"""A tensor, or a dict of tensors of which "loss" is minimised. Each is [T, B] or a scalar."""


class FrozenPolicy:
    """A copy of the agent's network at its first weights, which changes only on `refresh`."""

    def __init__(self, network: Network, copy: Network) -> None:
        self._source, self._copy = network.variables, copy
        self.variables = copy.variables
        for variable in self.variables.values():
            variable.trainable = False

    def __call__(self, minibatch: NetworkView) -> ActionDistribution:
        """Its distribution over the actions, at the minibatch's observations."""
        return minibatch.distribution_of(tf.stop_gradient(self._outputs(minibatch).policy))

    def values(self, minibatch: NetworkView) -> tf.Tensor:
        """Its critic's values, [T, B, value heads]."""
        return tf.stop_gradient(self._outputs(minibatch).value)

    def refresh(self, rate: float | tf.Tensor = 1.0) -> None:
        """Moves this fraction of the way to the agent's current weights and normalisers."""
        for name, variable in self.variables.items():
            current = tf.convert_to_tensor(self._source[name])
            if current.dtype.is_floating:
                share = tf.cast(rate, current.dtype)
                current = (1 - share) * variable + share * current
            variable.assign(current)

    def _outputs(self, minibatch: NetworkView) -> Outputs:
        return minibatch.unroll(self._copy)[0]


class ComponentContext(NamedTuple):
    """A component's access to the agent that it is part of."""

    config: LearningConfig
    spec: EnvironmentSpec
    frozen_policy: Callable[[], FrozenPolicy]
    minimize: Callable[..., dict[str, tf.Tensor]]
    step_count: Callable[[str], tf.Tensor]
    """The gradient steps that a partition has taken."""


class Component:
    """The base of `Algorithm` and `LossTerm`.

    Layers and variables that it keeps as attributes are trained and checkpointed.
    """

    _attached: ComponentContext | None = None

    def build(self) -> None:
        """Makes its layers, variables and frozen policies. To refuse a run, raise `UserError`."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The run's flags, by name."""
        return types.MappingProxyType(self._context.config.settings)

    @property
    def observation_space(self) -> gym.Space[Any]:
        return self._context.spec.observations.space

    @property
    def action_space(self) -> gym.Space[Any]:
        return self._context.spec.actions.space

    def frozen_policy(self) -> FrozenPolicy:
        """A new copy of the agent's network. Call this in `build`."""
        return self._context.frozen_policy()

    def schedules(self, global_step: int) -> dict[str, float]:
        """Values for `Minibatch.scheduled`, computed outside the graph and logged."""
        return {}

    @property
    def _context(self) -> ComponentContext:
        if self._attached is None:
            raise UserError("The agent does not exist yet in __init__. Move this line to build().")
        return self._attached


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("tfrl.")


class ComponentError(UserError):
    """An error whose message already names the class at fault."""


@contextlib.contextmanager
def explain_user_errors(kind: type, method: str) -> Iterator[None]:
    """Turns an error in a user's class into a message that names the class and the cause."""
    try:
        yield
    except ComponentError:
        raise
    except Exception as error:
        if is_built_in(kind):
            raise
        if isinstance(error, UserError):
            raise ComponentError(f"{kind.__name__}: {error}") from error
        raise ComponentError(describe_user_error(kind, method, error) + _advice(error)) from error


def _advice(error: Exception) -> str:
    text = str(error)
    if "singleton tf.Variable" in text or "non-first call" in text:
        return " Make layers and variables in build(), and keep them as attributes."
    if isinstance(error, tf.errors.OperatorNotAllowedInGraphError) or "ymbolic" in text:
        return (
            " It is traced into a graph, where tensors have no values yet. Use TensorFlow's "
            "operations, such as tf.where, or debug with --compilation=eager."
        )
    return ""
