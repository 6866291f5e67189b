"""A demonstrated episode, whether a rule played it or a file held it."""

from typing import Any, NamedTuple

from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation


class Demonstration(NamedTuple):
    """L decisions in the form that the agent sees. Its fields are part of the stored format."""

    observation: Observation
    """[L + 1, ...], with stacked frames and any context."""
    mask: Any
    """Bool [L + 1, logits or 0]"""
    action: Action
    """[L, ...]"""
    active: Any
    """Bool [L, choices + numbers]"""
    step_rewards: Any
    """[L, repeats], not manipulated. Zero-width if the source has no rewards."""
    step_components: Any
    """[L, repeats, components]"""
    steps: Any
    """Int32 [L]"""
    terminated: Any
    """Bool [L]"""
    has_final_observation: bool
    """If false, the last observation only repeats the one before it."""
    dagger_round: int = 0
    """Above 0, the clone took the actions, and `action` is what the rule would have done."""

    @property
    def length(self) -> int:
        return len(self.steps)

    @property
    def has_rewards(self) -> bool:
        return self.step_rewards.size > 0
