"""The interfaces of a network's parts: the model that acts, and an optional intrinsic reward."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.config.network import NetworkConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.layers.encoders import HeadInput, LayerMaker, Layers
from tfrl.networks.moments import RunningMoments
from tfrl.networks.plan import NetworkPlan
from tfrl.spaces.observations import Observation
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf

NumpyModel = Callable[[list[np.ndarray], Any, np.ndarray, np.ndarray], list[np.ndarray]]
"""Maps the heads' features, context, state and mask to policy, value and next state."""


def leading_sizes(tensor: tf.Tensor, count: int) -> tuple[int, ...]:
    """The sizes of its first axes, as `tf.reshape` takes them: -1 for an export's open batch."""
    return tuple(-1 if size is None else size for size in tensor.shape[:count])


class NetworkInputs(NamedTuple):
    """The preprocessed observations of one call, flattened to [T * B, ...] for speed."""

    shape: tuple[int, ...]
    """T and B. In an export, B is -1."""
    heads: dict[str, tf.Tensor]
    """Each observation head, as its encoder sees it."""
    context: tf.Tensor | None
    """[T, B, C], as `Context` lays it out."""
    history: tf.Tensor | None
    training: bool
    training_state: tf.Tensor | None
    """[1, F]: from `IntrinsicReward.training_state`, if the towers use it."""
    encoded: dict[Any, Any]
    """A cache that the towers fill, so that a shared encoder runs once."""
    layer_losses: dict[int, list[tf.Tensor]] | None = None
    """In a loss, the towers put the `losses` of each instance of the user's layer here."""
    memory: tf.Tensor | None = None
    """[T, B, S]: the states that restarts take in place of zeros, where agents share a column."""
    state: tf.Tensor = None
    """[B, S]: the recurrent state before the first step."""
    restarts: tf.Tensor | None = None
    """Bool [T, B]: the steps before which the recurrent state is zeroed."""
    mask: tf.Tensor | None = None
    """Bool [T, B, logits]: the legal options."""
    burn_in: int = 0
    """The first steps, which only bring the recurrent state up to date."""

    @property
    def recurrence(self) -> tuple[Any, ...]:
        """What `RecurrentCore.unroll` takes besides its features."""
        return self.state, self.restarts, self.memory, self.burn_in

    def unflattened(self, rows: tf.Tensor) -> tf.Tensor:
        if None in rows.shape[1:].as_list():  # An export's entities, for its single step.
            return tf.expand_dims(rows, 0)
        return tf.reshape(rows, (*self.shape, *rows.shape[1:]))

    def with_state(self, first: int, size: int) -> NetworkInputs:
        """These inputs, for a part of a model that owns some of the state's columns."""
        own = slice(first, first + size)
        memory = None if self.memory is None else self.memory[..., own]
        return self._replace(memory=memory, state=self.state[:, own])


class Outputs(NamedTuple):
    policy: tf.Tensor
    """[T, B, P], laid out as `ActionSpec` says, with illegal options masked."""
    value: tf.Tensor
    """[T, B, R]"""
    states: tf.Tensor
    """[T, B, S]: the recurrent state after each step."""


class Features(NamedTuple):
    """The actor's intermediate activations, [T, B, ...]."""

    encoded: tf.Tensor
    """The encoders' output."""
    hidden: tf.Tensor
    """The input of the policy head."""


ModelOutputs = tuple[Outputs, Features]


class IntrinsicReward(Protocol):
    """A model that rewards the agent for reaching an observation."""

    inputs: dict[str, HeadInput]
    return_moments: RunningMoments
    normalizers: dict[str, RunningMoments]
    """By their names in checkpoints: those of `inputs`, in order, then `return_moments`."""
    blocks: dict[str, Layers]
    state_size: int
    summary_size: int
    """The width of the layer that summarises `training_state` for actor and critic; 0 for none."""
    is_episodic: bool
    """Whether `reward` is paid only for an episode's first visit to an observation."""

    def __call__(self, observation: Observation) -> tf.Tensor:
        """The novelty [N] of N observations under any leading axes. Training minimises it."""

    def reward(self, before: Observation, after: Observation) -> tf.Tensor:
        """The reward [N], not normalised, for N decisions between these observations."""

    def visit_keys(self, observation: Observation) -> np.ndarray:
        """The `VisitKeys` of an episodic reward. It runs outside the graph."""

    def training_state(self) -> tf.Tensor:
        """A vector [1, state_size] that describes how far this model's training has come."""


class NetworkParts(NamedTuple):
    """What a model is built from."""

    config: NetworkConfig
    spec: EnvironmentSpec
    plan: NetworkPlan
    inputs: dict[str, HeadInput]
    make: LayerMaker
    value_head_count: int
    intrinsic: IntrinsicReward | None
    make_policy: Callable[[NetworkParts], PolicyModel]
    """Builds one policy's model, of the kind that the algorithm asks for."""


class PolicyModel(abc.ABC):
    """A policy and its value estimates. Acting, tests, pictures and export need only this."""

    state_size = 0
    owners: Sequence[str] = ("",)
    """Suffixes of the partitions `actor{owner}` and `critic{owner}`. The last is shared by all."""
    target_pairs: Sequence[tuple[Any, Any]] = ()
    """Each variable of its target networks, with the online variable that it follows."""
    networks: Any = None
    """The algorithm's own `Networks`, if it is made of them."""
    parts: NetworkParts

    @property
    def members(self) -> Sequence[PolicyModel]:
        """Its policies: those of a game's agents, an ensemble's, or only itself."""
        return [self]

    @abc.abstractmethod
    def __call__(self, prepared: NetworkInputs, actor: bool, critic: bool) -> ModelOutputs:
        """Runs it. The output of a side that is not asked for may be empty."""

    @abc.abstractmethod
    def blocks(self) -> dict[str, Layers]:
        """The layers, by their names in checkpoints. A name begins with its partition."""

    @abc.abstractmethod
    def in_numpy(self, critic: bool) -> NumpyModel:
        """A NumPy copy with the current weights. It is asked for only if `runs_in_numpy`."""

    @abc.abstractmethod
    def describe(self) -> list[str]:
        """For `tfrl check`: a summary, then any lines of detail."""

    def acts_with(self, name: str) -> bool:
        """Whether acting needs the network's variable of this name."""
        return not name.startswith("critic")

    def share(self, other: Any, blocks: tuple[str, ...]) -> None:
        """Uses the layers of another model like it for these blocks: encoder, core, hidden."""
        raise NotImplementedError

    def view(self, prepared: NetworkInputs) -> Any:
        """The `View` that the estimators of an algorithm's own networks take."""
        raise UserError("Only an algorithm with a network_type has estimators to give a view to.")

    def inputs_of(self, member: int, prepared: NetworkInputs) -> NetworkInputs:
        """The inputs as one of `members` takes them."""
        return prepared

    def columns_of(self, member: int) -> tuple[slice, ...]:
        """Where a member's choices, numbers and logits lie among everyone's."""
        return (slice(None),) * 3

    def ownership(self, observation: Observation) -> list[tf.Tensor]:
        """With several policies, a bool [T, B] for each that marks where it acts."""
        return []

    def rows_with(self, head: str, observation: Observation) -> tf.Tensor | None:
        """Bool [T, B]: the rows that fill this observation head. None if all do."""
        return None

    def of_policy(self, index: int) -> tuple[PolicyModel, NetworkParts]:
        """One of a game's policies as a model of its own, and what it was built from."""
        return self, self.parts
