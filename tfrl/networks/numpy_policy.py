"""Runs the policy in NumPy, since a call into TensorFlow costs more than a small network does."""

from typing import Any

import numpy as np

from tfrl.networks.network import Network
from tfrl.networks.numpy_layers import numpy_input
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import Observation


def runs_in_numpy(network: Network) -> bool:
    return network.plan.is_dense


class NumpyPolicy:
    """An `Actor` that runs on a NumPy copy of the weights. Pickling keeps only that copy."""

    def __init__(self, network: Network, critic: bool) -> None:
        self._network = network
        self._critic, self._state_size, self._dtype = critic, network.state_size, network.dtype
        self.refresh()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_network"}

    def initial_state(self, width: int) -> np.ndarray:
        return np.zeros((width, self._state_size), self._dtype)

    def refresh(self) -> None:
        self._inputs = {name: numpy_input(each) for name, each in self._network.inputs.items()}
        self._model = self._network.model.in_numpy(self._critic)

    def __call__(
        self, observation: Observation, mask: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        inputs = [prepare(observation[name]) for name, prepare in self._inputs.items()]
        policy, value, state = self._model(inputs, observation.get(CONTEXT), state, mask)
        if mask.size:
            policy = ActionSpec.masked(policy, mask)
        return policy, value if self._critic else None, state
