"""What every agent can do: act, score trajectories, and load weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.algorithms.acting.compiler import Compiler
from tfrl.algorithms.agent_config import AgentConfig
from tfrl.algorithms.learning.reanalysis import estimate_values, reanalyze
from tfrl.algorithms.learning.samples import Samples, ends_of, next_observation_of, restarts_of
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor
from tfrl.experience.batch import Reanalysis, Scores, Sequences, Trajectory
from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.layers.dense import unrounded
from tfrl.networks.network import Network
from tfrl.networks.numpy_policy import NumpyPolicy, runs_in_numpy
from tfrl.networks.variables import Weights, assign
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf

NUMPY_ACTING_MODES: tuple[str, ...] = ("xla", "graph")
"""Eager mode is for debugging, so there the network itself acts."""


class Agent:
    """A network with its compiled functions. The base of the global and the local agents."""

    def __init__(
        self,
        config: AgentConfig,
        spec: EnvironmentSpec,
        compiler: Compiler,
        network: Network | None = None,
    ) -> None:
        self.config = config
        self.spec = spec
        self.compiler = compiler
        self.network = network or config.make_network(spec)
        self.score: Callable[[Trajectory], Scores] = self.compile("score", self.score_graph)
        self.estimate_values: Callable[..., Any] | None = None
        if not config.is_off_policy:
            self.estimate_values = self.compile(
                "estimate_values", lambda batch: estimate_values(batch, self.network, config)
            )
        self.intrinsic_reward = self.compile("intrinsic_reward", self.network.intrinsic_reward)

    def compile(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a function that uses no variables but this agent's network's."""
        return self.compiler.compile(name, function, list(self.network.variables.values()))

    def actor(self, critic: bool) -> Actor:
        """The policy for a Python back end: in NumPy if possible. critic: it gives values too."""
        if runs_in_numpy(self.network) and self.compiler.mode in NUMPY_ACTING_MODES:
            return NumpyPolicy(self.network, critic)
        return CompiledPolicy(self, critic)

    def act(
        self, observation: Observation, mask: tf.Tensor, state: tf.Tensor, noise: tf.Tensor
    ) -> tuple[Action, tf.Tensor]:
        """Samples an action inside a graph, and returns the next state too. Arguments: [B, ...]."""
        with unrounded():
            policy, _, state = self.forward(observation, mask, state, critic=False)
        return ActionDistribution(self.spec.actions, policy).sample(noise), state

    def forward(
        self, observation: Observation, mask: tf.Tensor, state: tf.Tensor, critic: bool
    ) -> tuple[tf.Tensor, ...]:
        """Policy, value and next state for one step, [B, ...]."""
        one_row = {name: values[None] for name, values in observation.items()}
        return tuple(each[0] for each in self.network(one_row, state, mask[None], critic=critic))

    def load(self, weights: Weights) -> None:
        assign(self.network.variables, weights)

    def score_graph(self, trajectory: Trajectory) -> Scores:
        """Computes log-probabilities, values and intrinsic rewards, inside a graph."""
        network, restarts = self.network, restarts_of(trajectory)
        policy, value, states = network(
            trajectory.observation, trajectory.initial_state[0], trajectory.mask, restarts
        )
        intrinsic = state = value[..., :0]
        if network.intrinsic:
            rewards = network.intrinsic.reward(
                trajectory.observation, next_observation_of(trajectory)
            )
            is_live = trajectory.steps[..., None] > 0
            intrinsic = tf.where(is_live, tf.reshape(rewards, is_live.shape), 0)
        if network.state_size and self.config.uses_composites:
            state = tf.concat([trajectory.initial_state, states[:-1]], 0)
            state = tf.where(restarts[..., None], tf.zeros_like(state), state)
        distribution = ActionDistribution(self.spec.actions, policy, trajectory.active)
        log_prob = distribution.log_prob(trajectory.action)
        final_value = self._final_value(trajectory, value, states)
        return Scores(
            policy, log_prob, value, final_value, network.reward_scales(), intrinsic, state
        )

    def reanalyze(self, stored: Sequences, importance: tf.Tensor) -> tuple[Samples, Reanalysis]:
        """Recomputes replayed sequences' values and targets, inside a graph. importance [1, N]."""
        scores = self.score_graph(stored.trajectory)
        return reanalyze(stored, scores, importance, self.network, self.config)

    def unweighted_samples(self, stored: Sequences) -> Samples:
        return self.reanalyze(stored, tf.ones_like(stored.reward[:1]))[0]

    def _final_value(
        self, trajectory: Trajectory, value: tf.Tensor, states: tf.Tensor
    ) -> tf.Tensor:
        """The bootstrap values, [T, B, R] like value. states [T, B, S] are those after each row."""
        network = self.network
        rows = tf.range(value.shape[0])

        # Few rows are truncated, so the critic runs only on those.
        def bootstrap(waiting: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            row = tf.argmax(tf.cast(waiting, tf.int32), output_type=tf.int32)
            final = {name: each[row][None] for name, each in trajectory.final_observation.items()}
            is_row = tf.equal(rows, row)
            row_value = network(final, states[row], actor=False).value
            return waiting & ~is_row, tf.where(is_row[:, None, None], row_value, found)

        is_cut = tf.reduce_any(trajectory.truncated, 1) | tf.equal(rows, value.shape[0] - 1)
        _, final_value = tf.while_loop(
            lambda waiting, _: tf.reduce_any(waiting), bootstrap, (is_cut, tf.zeros_like(value))
        )
        if not self.config.has_non_episodic_head:
            return final_value
        following = network(trajectory.following_observation, tf.zeros_like(states[0]), actor=False)
        is_non_episodic = tf.constant([not head.is_episodic for head in self.config.value_heads])
        continues = ends_of(trajectory)[-1:, :, None] & is_non_episodic
        return tf.concat(
            [final_value[:-1], tf.where(continues, following.value, final_value[-1:])], 0
        )


class CompiledPolicy:
    """An `Actor` that calls TensorFlow for each decision."""

    def __init__(self, agent: Agent, critic: bool) -> None:
        self._network = agent.network
        self._critic = critic
        self._forward = agent.compile(
            "forward_with_value" if critic else "forward",
            lambda *each: agent.forward(*each, critic=critic),  # type: ignore[misc]
        )

    def initial_state(self, width: int) -> np.ndarray:
        return np.zeros((width, self._network.state_size), self._network.dtype)

    def refresh(self) -> None:
        """Does nothing, since the graph reads the variables themselves."""

    def __call__(
        self, observation: Observation, mask: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        policy, value, state = self._forward(observation, mask, state)
        return policy, value if self._critic else None, state
