"""Runs the network in NumPy, since a call into TensorFlow costs more than a small network does.

The mirror reads the network's own layers. One that it does not know makes `can_mirror` false.
"""

from collections.abc import Callable

import keras
import numpy as np

from tfrl.environment.context import CONTEXT
from tfrl.environment.observations import Observation
from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.cells import sigmoid
from tfrl.networks.deterministic import DeterministicModel
from tfrl.networks.encoders import Layers
from tfrl.networks.inputs import HeadInput
from tfrl.networks.member import Member
from tfrl.networks.moments import VARIANCE_FLOOR
from tfrl.networks.recurrent import RecurrentCore
from tfrl.networks.tower import Tower

Function = Callable[[np.ndarray], np.ndarray]
Cell = Callable[[np.ndarray, np.ndarray], np.ndarray]


_ACTIVATIONS: dict[object, Function] = {
    keras.activations.linear: lambda x: x,
    keras.activations.tanh: np.tanh,
    keras.activations.relu: lambda x: np.maximum(x, 0),
    keras.activations.elu: lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    keras.activations.silu: lambda x: x * sigmoid(x, np),
}


def can_mirror(network: ActorCritic) -> bool:
    return network.plan.is_dense


class MirrorActor:
    """An `Actor` on a copy of the weights."""

    def __init__(self, network: ActorCritic, critic: bool) -> None:
        self._network = network
        self._critic = critic
        self.refresh()

    def initial_state(self, width: int) -> np.ndarray:
        return np.zeros((width, self._network.state_size), self._network.dtype)

    def refresh(self) -> None:
        network = self._network
        self._inputs = {name: _input(each) for name, each in network.inputs.items()}
        self._members: list[Callable[..., list[np.ndarray]]] = [
            _MirrorMember(network, each, self._critic) for each in network.members
        ]
        if network.deterministic:
            self._members = [_MirrorDeterministic(network.deterministic, self._critic)]

    def __call__(
        self, observation: Observation, mask: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        spec = self._network.spec
        inputs = [prepare(observation[name]) for name, prepare in self._inputs.items()]
        history = spec.context.history(observation[CONTEXT]) if spec.context.size else None
        result = self._members[0](inputs, history, state)
        for index, member in enumerate(self._members[1:], 1):
            if (owns := spec.context.member(observation[CONTEXT]) == index).any():
                own = member(inputs, history, state)
                result = [np.where(owns, *pair) for pair in zip(own, result, strict=True)]
        policy, value, state = result
        if mask.size:
            policy = spec.actions.masked(policy, mask)
        return policy, value if self._critic else None, state


class _MirrorMember:
    def __init__(self, network: ActorCritic, member: Member, critic: bool) -> None:
        towers = member.towers if critic or network.state_size else member.towers[:1]
        self._towers = [_MirrorTower(tower) for tower in towers]
        self._state_size = towers[0].state_size
        self._policy = _top(network, towers[0], member.policy_head)
        self._value = _top(network, towers[-1], member.value_head) if critic else None
        self._log_std = member.spread.log_std.numpy()[None] if member.spread else None

    def __call__(
        self, inputs: list[np.ndarray], history: np.ndarray | None, state: np.ndarray
    ) -> list[np.ndarray]:
        features = [tower.encode(inputs) for tower in self._towers]
        if history is not None:
            features = [np.concatenate([each, history], axis=1) for each in features]
        if size := self._state_size:
            states = [
                tower.cell(features[index], state[:, index * size : (index + 1) * size])
                for index, tower in enumerate(self._towers)
            ]
            features = [each[:, : self._towers[0].core_size] for each in states]
            state = np.concatenate(states, axis=1)
        policy = self._policy(features[0])
        if self._log_std is not None:
            policy = np.concatenate([policy, self._log_std.repeat(len(policy), 0)], axis=1)
        return [policy, self._value(features[-1]) if self._value else state, state]


class _MirrorDeterministic:
    def __init__(self, model: DeterministicModel, critic: bool) -> None:
        self._model = model
        self._actors = [_chain(each.online.actor.layers) for each in model.groups]
        self._critics = [_chain(each.online.critics[0].layers) for each in model.groups if critic]

    def __call__(
        self, inputs: list[np.ndarray], history: np.ndarray | None, state: np.ndarray
    ) -> list[np.ndarray]:
        model, joined = self._model, np.concatenate(inputs, axis=1)
        seen = [joined[:, each.columns] for each in model.groups]
        if history is not None:
            seen = [np.concatenate([each, history], axis=1) for each in seen]
        actions = [np.tanh(actor(own)) for actor, own in zip(self._actors, seen, strict=True)]
        value = np.zeros((len(joined), 1), joined.dtype)
        for index, critic in enumerate(self._critics):
            estimates = critic(np.concatenate([seen[index], actions[index]], axis=1))
            value[:, 0] += estimates @ model.groups[index].weights
        means = np.concatenate(actions, axis=1)[:, model.order]
        return [np.concatenate([means, np.full_like(means, model.log_std)], axis=1), value, state]


class _MirrorTower:
    def __init__(self, tower: Tower) -> None:
        self._encoders = [_chain(layers) for layers in tower.encoders.values()]
        if tower.core:
            self.cell = _cell(tower.core)
            self.core_size = tower.core.size

    def encode(self, inputs: list[np.ndarray]) -> np.ndarray:
        if len(inputs) == 1:
            return self._encoders[0](inputs[0])
        return np.concatenate([f(x) for f, x in zip(self._encoders, inputs, strict=True)], axis=1)


def _input(head: HeadInput) -> Function:
    dtype = np.dtype(head.dtype)
    if head.plan.head.kind == "category":
        return lambda x: (x.reshape(len(x), -1)[:, head.entries] == head.categories).astype(dtype)
    if head.plan.is_pixels:
        return lambda x: x.reshape(len(x), -1).astype(dtype) * (1 / 255)
    if head.moments is None:
        return lambda x: x.reshape(len(x), -1).astype(dtype, copy=False)
    mean = head.moments.mean.numpy().astype(dtype)
    scale = ((head.moments.variance.numpy() + VARIANCE_FLOOR) ** -0.5).astype(dtype)
    low, high = np.array(-head.clip, dtype), np.array(head.clip, dtype)
    return lambda x: np.minimum(np.maximum((x.reshape(len(x), -1) - mean) * scale, low), high)


def _top(network: ActorCritic, tower: Tower, head: keras.Layer) -> Function:
    """From a tower's features, after its core, to a head's output."""
    dense = _chain([*tower.hidden, head])
    if not tower.summary:
        return dense
    summary = _chain([tower.summary])(np.asarray(network.training_state()))
    return lambda x: dense(np.concatenate([x, summary.repeat(len(x), 0)], axis=1))


def _chain(layers: Layers) -> Function:
    steps = [
        (each.kernel.numpy(), each.bias.numpy(), _ACTIVATIONS[each.activation]) for each in layers
    ]

    def apply(x: np.ndarray) -> np.ndarray:
        for kernel, bias, activation in steps:
            x = x.dot(kernel)
            x += bias
            x = activation(x)
        return x

    return apply


def _cell(core: RecurrentCore) -> Cell:
    kernel, recurrent, bias = core.cell.get_weights()
    input_bias, held_bias = core.split_bias(bias)

    def step(x: np.ndarray, state: np.ndarray) -> np.ndarray:
        held = state[:, : core.size].dot(recurrent) + held_bias
        return np.concatenate(core.step(x.dot(kernel) + input_bias, held, state, np), axis=1)

    return step
