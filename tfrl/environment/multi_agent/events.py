"""What a turn may bring about, besides the next agent's observation."""

from typing import NamedTuple

from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation


class Departure(NamedTuple):
    """An agent has left the episode."""

    agent: int
    reward: float
    """All that it has received since its last decision."""
    observation: Observation | None
    """Its last one, if it was truncated. None if it terminated."""


class TurnEvents(NamedTuple):
    departures: list[Departure]
    action: Action | None
    """[1, ...], in the mover's own space: what a fixed opponent did in the policy's place."""
