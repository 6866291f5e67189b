"""What a format of `tfrl export` provides."""

from __future__ import annotations

import abc
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.exporting.greedy_policy import GreedyPolicy, Tensors
from tfrl.system.lazy import tf

Arrays = dict[str, np.ndarray]
Signature = dict[str, dict[str, Any]]


class ModelFormat(abc.ABC):
    """Writes an agent's greedy policy, and runs what it has written."""

    title: ClassVar[str]
    files: ClassVar[tuple[str, ...]]
    extra: ClassVar[str] = ""
    modules: ClassVar[tuple[str, ...]] = ()
    """What that extra installs."""
    float_type: ClassVar[str | None] = None
    """The only type that its weights can have, if there is one."""

    @abc.abstractmethod
    def write(self, agent: Agent, folder: Path) -> Signature:
        """Writes the model into an existing folder. Returns its inputs and outputs."""

    @abc.abstractmethod
    def load(self, folder: Path) -> Callable[[Arrays], Arrays]:
        """The model in the format's own runtime."""

    def fallback(self, agent: Agent) -> ModelFormat | None:
        """A slower way to write this agent, for when the usual one fails."""
        return None


def with_constant_weights(function: Any) -> Any:
    """A concrete function without variables. It gives its outputs as a list, sorted by name."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function, lower_control_flow=False)


def traced(act: Callable[[Tensors], Tensors], policy: GreedyPolicy) -> tuple[Any, Any]:
    """A `tf.function` that takes the policy's inputs by name, and its concrete function."""
    function = tf.function(lambda **inputs: act(inputs), autograph=False)
    return function, function.get_concrete_function(**policy.inputs)
