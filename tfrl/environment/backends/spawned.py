"""Steps environments side by side in spawned processes, and restarts those that fail."""

import numpy as np

from tfrl.config.schema import split_evenly
from tfrl.environment.actions import Action
from tfrl.environment.backends.in_process import InProcessVector, Season
from tfrl.environment.backends.vector import VectorStep, View
from tfrl.environment.episodes import Ending
from tfrl.environment.player import outcome_dtype
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import FAULTS, Supervision
from tfrl.experience.arrays import concatenate, map_arrays
from tfrl.processes import ChildProcess, close_together

MOST_PROCESSES = 16
"""For one thread. Further environments share them."""


class SpawnedVector:
    def __init__(
        self, spec: EnvironmentSpec, indices: range, season: Season, supervision: Supervision
    ) -> None:
        self.count = len(indices)
        self._shares = split_evenly(range(self.count), min(self.count, MOST_PROCESSES))
        self._parts = [
            _Part(spec, indices[share.start : share.stop], season, supervision)
            for share in self._shares
        ]

    def reset(self) -> View:
        return concatenate([part.first_view() for part in self._parts], axis=0)

    def step(self, action: Action) -> VectorStep:
        for part, share in zip(self._parts, self._shares, strict=True):
            part.child.send("step", map_arrays(lambda values: values[share], action))  # noqa: B023
        steps = [part.stepped() for part in self._parts]
        placed = list(zip(self._shares, steps, strict=True))
        return VectorStep(
            concatenate([step.view for step in steps], axis=0),
            np.concatenate([step.outcome for step in steps]),
            {share[i]: flags for share, step in placed for i, flags in step.active.items()},
            {share[i]: final for share, step in placed for i, final in step.finals.items()},
        )

    def close(self) -> None:
        close_together([part.child for part in self._parts])


class _Part:
    """One process, and its successors."""

    def __init__(
        self, spec: EnvironmentSpec, indices: range, season: Season, supervision: Supervision
    ) -> None:
        self._spec, self._indices, self._season = spec, indices, season
        self._supervision = supervision
        self._name = f"Environment {' or '.join(map(str, indices))}"
        self._episode_counts = np.zeros(len(indices), int)
        self._open()

    def first_view(self) -> View:
        while True:
            try:
                self._view: View = self._supervision.answer_of(self.child, self._name, True)
                return self._view
            except FAULTS as fault:
                self._restart(fault)

    def stepped(self) -> VectorStep:
        try:
            step: VectorStep = self._supervision.answer_of(self.child, self._name)
        except FAULTS as fault:
            self._restart(fault)
            return self._lost_step()
        self._view = step.view
        for column in step.finals:
            self._episode_counts[column] += 1
        return step

    def _open(self) -> None:
        self.child = ChildProcess(InProcessVector, self._spec, self._indices, self._season)
        self.child.send("reset", self._episode_counts.tolist())

    def _restart(self, fault: Exception) -> None:
        self._supervision.forgive(self._name, fault)
        self.child.close()
        self._episode_counts += 2  # Past the lost episode, and the one that it may have begun.
        self._open()

    def _lost_step(self) -> VectorStep:
        """It takes no step, and cuts the episode at its last good observation."""
        count, last = len(self._indices), self._view.observation
        outcome = np.zeros(count, outcome_dtype(self._spec))
        outcome["truncated"] = outcome["is_over"] = True
        finals = {
            column: ({name: each[column] for name, each in last.items()}, Ending(None, {}))
            for column in range(count)
        }
        return VectorStep(self.first_view(), outcome, {}, finals)
