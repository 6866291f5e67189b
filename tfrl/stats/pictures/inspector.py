"""Computes values, policies and saliency for the report, on a separate copy of the network."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.networks.network import Network
from tfrl.networks.numpy_policy import NumpyPolicy, runs_in_numpy
from tfrl.networks.variables import Weights, assign
from tfrl.spaces.actions import MASKED_LOGIT
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import Observation, ObservationSpec
from tfrl.stats.pictures.heatmaps import FrameInputs, ScalarField
from tfrl.system.lazy import tf

_CHUNK_ELEMENTS = 1 << 21
_WORK_OF_A_SET = 32


class Inspector:
    """The queries that pictures make of a network. It is not thread-safe.

    As a `ScalarField` it gives the value, in the units of the manipulated reward, and a saliency
    that covers the policy too.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._rows = max(1, _CHUNK_ELEMENTS // max(work_of(network.spec.observations), 128))
        self.feature_map_titles = list(network.feature_maps)
        # One policy of several lacks the others' heads, which novelty reads too.
        self.has_intrinsic_reward = network.intrinsic is not None and (
            network.intrinsic.inputs.keys() <= network.inputs.keys()
        )
        self.state_size = network.state_size
        self._weights: Weights | None = None
        self._refresh()

    def of_policy(self, index: int) -> Inspector:
        """The inspector of one policy, with the weights that are loaded."""
        own = self._network.of_policy(index)
        return self if own is self._network else Inspector(own)

    def load(self, weights: Weights) -> Inspector:
        if weights is not self._weights:
            assign(self._network.variables, weights)
            self._weights = weights
            self._refresh()
        return self

    def _refresh(self) -> None:
        network = self._network
        self._scale = float(network.reward_scale())
        kinds = (False, True) if runs_in_numpy(network) else ()
        self._in_numpy = {critic: NumpyPolicy(network, critic) for critic in kinds}

    def policies(self, observation: Observation, state: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """[N, P], with Q-values in the reward's units. state [N, S]; mask [N, logits or 0]."""
        policy = self._outputs(observation, state, mask, critic=False)
        actions = self._network.spec.actions
        return actions.in_reward_units(policy, self._scale) if actions.has_q_values else policy

    def inputs_along(self, episode: Observation, masks: np.ndarray) -> FrameInputs:
        """masks [L, logits] may be zero-width."""
        states = self.states(episode)
        return FrameInputs(episode, np.concatenate([states, masks], axis=1, dtype=states.dtype))

    def states(self, observation: Observation) -> np.ndarray:
        """The recurrent state before each of an episode's N observations."""
        network = self._network
        length = len(next(iter(observation.values())))
        states = np.zeros((length + 1, network.state_size), network.dtype)
        restarts = np.zeros(length + 1, bool)
        if network.spec.context.has_members:
            contexts = observation[CONTEXT]
            restarts[1:-1] = network.spec.context.has_switched(contexts[:-1], contexts[1:])
        if network.state_size:
            unroll = self._unroll_in_numpy if runs_in_numpy(network) else self._unroll
            unroll(observation, restarts[:-1], states)
        return (states * ~restarts[:, None])[:-1]

    def _unroll(self, observation: Observation, restarts: np.ndarray, states: np.ndarray) -> None:
        """Fills states [T + 1, S] from its first row. restarts: bool [T]."""
        for rows in self._chunks(len(restarts)):
            sequence = _tensors(self._network, observation, (rows, None))
            first, resets = tf.constant(states[rows.start][None]), tf.constant(restarts[rows, None])
            outputs = self._network(sequence, first, restarts=resets, actor=False)
            states[1:][rows] = outputs.states[:, 0]

    def _unroll_in_numpy(
        self, observation: Observation, restarts: np.ndarray, states: np.ndarray
    ) -> None:
        """As `_unroll`, whose eager loop takes milliseconds for each step."""
        policy, no_mask = NumpyPolicy(self._network, critic=False), np.zeros((1, 0), bool)
        for time, is_restart in enumerate(restarts):
            step = {name: each[time, None] for name, each in observation.items()}
            states[time + 1] = policy(step, no_mask, states[time, None] * ~is_restart)[2][0]

    def values(self, observation: Observation, state: np.ndarray) -> np.ndarray:
        memory, mask = np.split(state, [self.state_size], axis=1)
        return self._outputs(observation, memory, mask > 0, critic=True)[:, 0] * self._scale

    def _outputs(
        self, observation: Observation, state: np.ndarray, mask: np.ndarray, critic: bool
    ) -> np.ndarray:
        """The values [N, R] with `critic`, or else the policies [N, P]."""

        def of_rows(rows: slice) -> Any:
            if policy := self._in_numpy.get(critic):
                seen = {name: each[rows] for name, each in observation.items()}
                return policy(seen, mask[rows], state[rows])[critic]
            legal = tf.constant(mask[None, rows]) if mask.size else None
            step, memory = _one_step(self._network, observation, rows), tf.constant(state[rows])
            return self._network(step, memory, legal, actor=not critic, critic=critic)[critic][0]

        return np.concatenate([of_rows(rows) for rows in self._chunks(len(state))])

    def saliency(self, head: str, observation: Observation, state: np.ndarray) -> np.ndarray:
        def preference_and_value(step: Observation, rows: slice) -> list[tf.Tensor]:
            policy, value, _ = self._network(step, *self._held(state[rows]))
            logits, means, _ = self._network.spec.actions.split_policy(policy)
            logits = tf.where(logits == MASKED_LOGIT, value[..., :1], logits)
            preference = tf.reduce_sum(tf.square(means))
            if logits.shape[-1]:
                centred = logits - tf.reduce_mean(logits, -1, keepdims=True)
                preference += tf.reduce_sum(tf.square(centred))
            return [preference, value]

        return self._saliency_of(preference_and_value, head, observation)

    def _saliency_of(
        self, outputs: Callable[[Observation, slice], list[tf.Tensor]], head: str, seen: Observation
    ) -> np.ndarray:
        """The sum of the outputs' gradients by one head. outputs: of one step, for these rows."""
        parts = []
        for rows in self._chunks(len(seen[head])):
            step = _one_step(self._network, seen, rows)
            image = step[head] = tf.cast(step[head], self._network.dtype)
            with tf.GradientTape(persistent=True) as tape:
                tape.watch(image)
                found = outputs(step, rows)
            parts.append(sum(_unit_peak(tape.gradient(each, image)[0]) for each in found))
        return np.concatenate(parts)

    def intrinsic_reward(self, episode: Observation) -> ScalarField:
        """The reward for reaching an observation next. Its state [N, 1] is a step of `episode`."""
        return _IntrinsicField(self, episode)

    def feature_maps(self, title: str, observation: Observation, state: np.ndarray) -> np.ndarray:
        """The heatmap [N, rows, columns] that an optional feature has added under `title`."""
        maps = []
        for rows in self._chunks(len(state)):
            _, trunk = self._network.unroll(
                _one_step(self._network, observation, rows), tf.constant(state[rows])
            )
            maps.append(self._network.feature_maps[title](trunk.features))
        return np.concatenate(maps)

    def _held(self, state: np.ndarray) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Splits `FrameInputs.state` into the memory [N, S] and any mask [1, N, logits]."""
        memory, mask = np.split(state, [self._network.state_size], axis=1)
        return tf.constant(memory), tf.constant(mask[None] > 0) if mask.size else None

    def _chunks(self, count: int) -> list[slice]:
        return [slice(first, first + self._rows) for first in range(0, count, self._rows)]


class _IntrinsicField:
    """The intrinsic reward for reaching an observation from a step of one episode."""

    def __init__(self, inspector: Inspector, episode: Observation) -> None:
        self._inspector, self._network, self._episode = inspector, inspector._network, episode
        assert self._network.intrinsic is not None
        self._intrinsic = self._network.intrinsic

    def values(self, observation: Observation, state: np.ndarray) -> np.ndarray:
        steps, parts = state[:, 0].astype(int), []
        for rows in self._inspector._chunks(len(steps)):
            before, after = (
                _one_step(self._network, self._episode, steps[rows]),
                _one_step(self._network, observation, rows),
            )
            parts.append(self._network.intrinsic_reward(before, after))
        if not self._intrinsic.is_episodic:
            return np.concatenate(parts)
        visited, reached = map(self._intrinsic.visit_keys, (self._episode, observation))
        first_steps = dict(zip(visited[::-1].tolist(), reversed(range(len(visited))), strict=True))
        is_new = [first_steps.get(key, np.inf) for key in reached.tolist()] > steps
        return np.concatenate(parts) * is_new

    def saliency(self, head: str, observation: Observation, state: np.ndarray) -> np.ndarray:
        return self._inspector._saliency_of(
            lambda step, _: [self._intrinsic(step)], head, observation
        )


def work_of(observations: ObservationSpec) -> int:
    """One observation's cost, in entries. Each of a set's entities has hidden layers of its own."""
    return sum(head.size * (_WORK_OF_A_SET if head.entities else 1) for head in observations.heads)


def _tensors(network: Network, observation: Observation, index: Any) -> Observation:
    part = {name: values[index] for name, values in observation.items()}
    return {k: tf.constant(v) for k, v in network.spec.observations.padded(part).items()}


def _one_step(network: Network, observation: Observation, rows: slice | np.ndarray) -> Observation:
    return _tensors(network, observation, (None, rows))


def _unit_peak(gradient: tf.Tensor) -> np.ndarray:
    """Scales each of N gradients [N, ...] to a peak magnitude of 1, so that they can be added."""
    sizes = np.abs(gradient)
    return sizes / np.maximum(sizes.max(tuple(range(1, sizes.ndim)), keepdims=True), 1e-30)
