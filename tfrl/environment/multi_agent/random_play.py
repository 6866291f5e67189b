"""Plays a PettingZoo environment at random, to find its masks and how its rewards are related."""

from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.environment.episodes import DEFAULT_STEP_CAP
from tfrl.environment.multi_agent.adapters import AgentView, Progress, TurnTaking
from tfrl.environment.multi_agent.roster import Roster
from tfrl.spaces import masks
from tfrl.spaces.observations import MASK_KEY
from tfrl.system import seeds
from tfrl.system.watchdog import SECONDS_TO_START, watched

_FIRST_EPISODES, _FIRST_TURNS = 8, 600
"""The first look ends at whichever comes first."""
_MOST_EPISODES = 32
"""Random chess is drawn five times in six."""
_EPISODES_FOR_ZERO, _EPISODES_FOR_CONSTANT = 4, 16
"""Fewer might have the same total by chance."""


class RandomPlay:
    """Takes a short first look when it is made."""

    def __init__(self, env: TurnTaking, roster: Roster) -> None:
        self._env, self._roster = env, roster
        self._sources: dict[int, str | None] = {}
        """For each policy that has had a turn."""
        self._generator = seeds.generator(0, "probe")
        self._results: list[np.ndarray] = []
        """[agents] for each episode that has ended: their returns."""
        self._turn: AgentView | None = None
        self._episodes = self._turns = 0
        self.pays_late = False
        while self._turns < _FIRST_TURNS and (self._turn or self._episodes < _FIRST_EPISODES):
            self._move()

    def settle_kind_of_game(self) -> None:
        """Plays on until it is clear whether the game is zero-sum. An episode that is longer than
        an evaluation's cap is judged there, as an evaluation would judge it.
        """
        env, limit = self._env, self._env.step_limit
        cap = max(DEFAULT_STEP_CAP // len(env.agents), _FIRST_TURNS)
        env.step_limit = min(limit or cap, cap)
        is_open = self._totals_agree()
        while is_open and (self._turn or self._needs_another_episode()):
            self._move()
        env.step_limit = limit

    @property
    def is_zero_sum(self) -> bool:
        """A constant sum counts too, as when a win pays 1 and a loss 0."""
        if not (self._totals_agree() and np.any(self._results)):
            return False
        return self._totals_are_zero() or (
            len(self._results) >= _EPISODES_FOR_CONSTANT and self._returns_vary(axis=0)
        )

    @property
    def shares_rewards(self) -> bool:
        return self._returns_vary(axis=0) and not self._returns_vary(axis=1)

    def mask_source(self, policy: int) -> str | None:
        """For a policy that had no turn, it follows from its space or from the other policies."""
        _, observations, actions, _ = self._roster.policies[policy]
        if not actions.choice_count:
            return None
        if policy in self._sources:
            return self._sources[policy]
        if MASK_KEY in getattr(observations.space, "spaces", ()):
            return masks.OBSERVATION
        return masks.INFO if masks.INFO in self._sources.values() else None

    def _needs_another_episode(self) -> bool:
        is_spent = self._episodes >= _MOST_EPISODES or self._turns >= DEFAULT_STEP_CAP
        is_clear = self.is_zero_sum and len(self._results) >= _EPISODES_FOR_ZERO
        return self._totals_agree() and not (is_spent or is_clear)

    def _is_noticeable(self, differences: np.ndarray) -> bool:
        return bool(np.abs(differences).max() > 1e-6 * np.abs(self._results).max())

    def _totals_agree(self) -> bool:
        return len(self._results) < 2 or not self._is_noticeable(np.ptp(np.sum(self._results, 1)))

    def _totals_are_zero(self) -> bool:
        return not self._is_noticeable(np.sum(self._results, 1))

    def _returns_vary(self, axis: int) -> bool:
        """axis: 0 for between episodes, and 1 for between agents."""
        return bool(self._results) and self._is_noticeable(np.ptp(self._results, axis))

    @watched(SECONDS_TO_START)
    def _move(self) -> None:
        """Takes a turn, or begins the next episode."""
        if self._turn:
            self._turns += 1
            self._receive(self._env.step(self._action(self._turn)))
            return
        self._returns = np.zeros(len(self._roster.agents))
        self._episodes += 1
        self._receive(self._env.reset(seed=self._episodes - 1))

    def _receive(self, progress: Progress) -> None:
        self._turn, left = progress
        for view in filter(None, (*left, self._turn)):
            self._returns[view.agent] += view.reward
            self.pays_late |= view.is_late and bool(view.reward)
        if not self._turn and np.isfinite(self._returns).all():
            self._results.append(self._returns)

    def _action(self, turn: AgentView) -> Any:
        policy = self._roster.policy_of[turn.agent]
        actions = self._roster.policies[policy].actions
        source = masks.find_mask_source(gym.Env(), turn.observation, turn.info)
        self._sources[policy] = self._sources.get(policy) or source
        if not actions.choice_count:
            return actions.random(np.ones(0, bool), self._generator)
        mask = masks.current_mask(actions, None, turn.observation, turn.info)
        return actions.random(mask, self._generator)
