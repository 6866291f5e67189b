"""A copy of the agent's network that gradients do not change."""

from __future__ import annotations

from tfrl.algorithms.learning.minibatch import NetworkView
from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.model import Outputs
from tfrl.networks.network import Network
from tfrl.system.lazy import tf


class FrozenPolicy:
    """A copy of the agent's network at its first weights, which changes only on `refresh`."""

    def __init__(self, network: Network, copy: Network) -> None:
        self._source, self._copy = network.variables, copy
        self.variables = copy.variables
        for variable in self.variables.values():
            variable.trainable = False

    def __call__(self, minibatch: NetworkView) -> ActionDistribution:
        """Its distribution over the actions, at the minibatch's observations."""
        policy = tf.stop_gradient(self._outputs(minibatch).policy)
        return ActionDistribution(self._copy.spec.actions, policy, minibatch.samples.active)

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
        samples = minibatch.samples
        state = samples.initial_state[0]
        return self._copy(samples.observation, state, samples.mask, samples.restarts)
