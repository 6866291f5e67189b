"""Steps environments side by side in spawned processes."""

import numpy as np

from tfrl.config.schema import split_evenly
from tfrl.environment.actions import Action
from tfrl.environment.backends.in_process import InProcessVector, Season
from tfrl.environment.backends.vector import VectorStep, View
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.arrays import concatenate, map_arrays
from tfrl.processes import ChildProcess

MOST_PROCESSES = 16
"""For one thread. Further environments share them."""


class SpawnedVector:
    def __init__(self, spec: EnvironmentSpec, indices: range, season: Season) -> None:
        self.count = len(indices)
        self._shares = split_evenly(range(self.count), min(self.count, MOST_PROCESSES))
        self._children = [
            ChildProcess(InProcessVector, spec, indices[share.start : share.stop], season)
            for share in self._shares
        ]

    def reset(self) -> View:
        for child in self._children:
            child.send("reset")
        return concatenate([child.receive() for child in self._children], axis=0)

    def step(self, action: Action) -> VectorStep:
        for child, share in zip(self._children, self._shares, strict=True):
            child.send("step", map_arrays(lambda values: values[share], action))  # noqa: B023
        steps: list[VectorStep] = [child.receive() for child in self._children]
        placed = list(zip(self._shares, steps, strict=True))
        return VectorStep(
            concatenate([step.view for step in steps], axis=0),
            np.concatenate([step.outcome for step in steps]),
            {share[i]: flags for share, step in placed for i, flags in step.active.items()},
            {share[i]: final for share, step in placed for i, final in step.finals.items()},
        )

    def close(self) -> None:
        for child in self._children:
            child.close()
