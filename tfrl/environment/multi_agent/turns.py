"""What an observation holds, besides its heads, when several agents take turns in one column."""

import enum

from tfrl.spaces.context import CONTEXT

TURN = CONTEXT
"""A game's context: the acting agent's own, padded to the joint size, and then a `Turn`."""
STATE = "#state"
"""The heads of the environment's `state()` have names that begin with this."""


class Turn(enum.IntEnum):
    """The last columns of the `TURN` head."""

    AGENT = -6
    POLICY = -5
    IS_FIRST = -4
    """Whether the agent has just joined the episode."""
    IS_OPPONENT = -3
    REWARD = -2
    """All that the agent has received since its last decision."""
    SNAPSHOT = -1
    """The number of the past version that plays this episode's opponents; 0 for none."""
