"""What an observation holds, besides its heads, when several agents take turns in one column."""

import enum

from tfrl.spaces.context import CONTEXT

TURN = CONTEXT
"""Float64 [..., len(Turn)]. Models already get the context, and such runs have no other."""
MEMORY = "#memory"
"""[..., S]: the acting agent's recurrent state before its decision, if the network has one."""
STATE = "#state"
"""The heads of the environment's `state()` have names that begin with this."""


class Turn(enum.IntEnum):
    """The columns of the `TURN` head."""

    AGENT = 0
    POLICY = 1
    IS_FIRST = 2
    """Whether the agent has just joined the episode."""
    IS_OPPONENT = 3
    REWARD = 4
    """All that the agent has received since its last decision."""
    SNAPSHOT = 5
    """The number of the past version that plays this episode's opponents; 0 for none."""
