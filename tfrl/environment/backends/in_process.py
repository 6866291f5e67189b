"""Steps environments one after another, and resets each as soon as it ends."""

from dataclasses import dataclass

import numpy as np

from tfrl.environment.actions import Action
from tfrl.environment.backends.vector import VectorStep, View
from tfrl.environment.episodes import EpisodePlan, is_drawn
from tfrl.environment.observations import stack_observations
from tfrl.environment.player import Player, outcome_dtype
from tfrl.environment.spec import EnvironmentSpec


@dataclass(frozen=True)
class Season:
    """The training episodes of all environments."""

    plan: EpisodePlan
    environment_count: int
    live_probability: float = 0.0
    """An episode's chance of being filmed as it runs."""
    max_frames: int = 0


class InProcessVector:
    def __init__(self, spec: EnvironmentSpec, indices: range, season: Season) -> None:
        self.count = len(indices)
        self._spec = spec
        self._season = season
        self._next_episode = list(indices)
        self._outcome_dtype = outcome_dtype(spec)
        self._field_count = len(self._outcome_dtype.names or ())
        self._nothing = np.empty((self.count, 0), bool)
        self._players: list[Player] = []
        try:
            for index in indices:
                self._players.append(
                    Player(spec, f"Environment {index}", season.live_probability > 0)
                )
        except BaseException:
            self.close()
            raise

    def reset(self, played: list[int] | None = None) -> View:
        """played: how many episodes each environment skips, after a restart."""
        for column, skipped in enumerate(played or [0] * self.count):
            self._next_episode[column] += skipped * self._season.environment_count
            self._start_episode(column)
        return self._view()

    def step(self, action: Action) -> VectorStep:
        outcomes, active, finals = [], {}, {}
        for column, decoded in enumerate(self._spec.actions.decode(action)):
            player = self._players[column]
            outcome = player.step(decoded)
            outcomes.append(outcome[: self._field_count])
            if player.active is not None:
                active[column] = player.active
            if outcome.is_over:
                finals[column] = player.observation, player.ending()
                self._start_episode(column)
        return VectorStep(self._view(), np.array(outcomes, self._outcome_dtype), active, finals)

    def close(self) -> None:
        for player in self._players:
            player.close()

    def _start_episode(self, column: int) -> None:
        season = self._season
        start = season.plan.start(self._next_episode[column])
        self._next_episode[column] += season.environment_count
        is_filmed = is_drawn(start.seed, season.live_probability)
        self._players[column].reset(start, season.max_frames if is_filmed else 0)

    def _view(self) -> View:
        players = self._players
        mask = np.array([each.mask for each in players]) if self._spec.mask_size else self._nothing
        snapshot = self._nothing
        if self._spec.snapshot_size:
            snapshot = np.array([each.snapshot() for each in players])
        observation = stack_observations([each.observation for each in players])
        return View(observation, mask, self._nothing, snapshot)
