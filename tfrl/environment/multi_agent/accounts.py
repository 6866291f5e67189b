"""Works out an agent's reward from the two accounts that an AEC environment keeps of it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from tfrl.system.errors import UserError

_TOLERANCE = 1e-4
"""Environments may add up in float32, and in another order."""
_DISAGREEMENT = (
    "The environment's last() disagrees with its `rewards`, so an agent's reward is unknown. In "
    "step(), clear the `rewards`, set the mover's _cumulative_rewards to 0, and end with "
    "self._accumulate_rewards()."
)


def reward_number(reward: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError):
        raise UserError(f"An agent's reward must be one number, not {reward!r:.60}.") from None


class RewardAccounts:
    """Holds `_cumulative_rewards`, which last() shows, against each step's `rewards`, through one
    episode. The first may count from the agent's last turn or from the episode's start.
    """

    def __init__(self, refuse: Callable[[str, str], None]) -> None:
        self._refuse = refuse
        self._paid: dict[Any, list[float]] = {}
        self._shown: dict[Any, float] = {}

    def add_step(self, rewards: Mapping[Any, Any]) -> None:
        for agent, reward in rewards.items():
            if number := reward_number(reward):
                self._paid.setdefault(agent, []).append(number)

    def settle(self, agent: Any, cumulative: Any, is_kept: bool) -> float:
        """What the agent has received since it was last settled.

        is_kept: whether it has been in play since then. If not, one account may have lapsed.
        """
        shown, payments = reward_number(cumulative), self._paid.pop(agent, ())
        before, self._shown[agent] = self._shown.get(agent, 0.0), shown
        paid = sum(payments, 0.0)
        if shown == paid or not math.isfinite(shown):
            return shown
        error = _TOLERANCE * sum(map(abs, payments))
        if abs(shown - paid) <= error:
            return shown
        if abs(shown - before - paid) <= error + _TOLERANCE * abs(before):
            return paid
        if not is_kept:
            return paid or shown
        detail = f" It gave {agent} {shown:.5g}, where `rewards` added up to {paid:.5g}."
        self._refuse(_DISAGREEMENT, detail)
        return shown
