"""A whole log as flat arrays, and its division into parts to learn from, validate and test on."""

import enum
from typing import Any, NamedTuple

import numpy as np

from tfrl.experience.replay.ring_storage import spans
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation

STRETCH = np.dtype(
    [
        ("start", np.int64),
        ("length", np.int64),  # Its decisions. The row after them holds the last observation.
        ("unit", np.int64),  # The episode, or the block of a stream. Each lies in one part.
        ("elapsed", np.int64),  # The rows of its episode before it.
        ("part", np.int8),
    ]
)
_FEWEST_EPISODES = 40
_BLOCK_COUNT, _SHORTEST_BLOCK, _LONGEST_BLOCK = 100, 20, 2000
_STRATUM = 20
"""Of every so many units in a row, each part gets its share. So all cover the whole time."""


class Part(enum.IntEnum):
    LEARNING = 0
    VALIDATION = 1
    TEST = 2


Parts = Part | tuple[Part, ...]
HELD_OUT = Part.VALIDATION, Part.TEST


class Log(NamedTuple):
    """N rows, of which `stretches` are unbroken. Its fields are part of the stored format."""

    observation: Observation
    """[N, ...]: single frames, with no context."""
    mask: Any
    """Bool [N, logits or 0]"""
    action: Action
    reward: Any
    """[N], not manipulated."""
    terminated: Any
    """Bool [N]"""
    lines: Any
    """[N]: where each row is in the file."""
    times: Any
    """[N]: seconds since 1970, or [0] if the log has no dates."""
    stretches: Any
    """`STRETCH` records, in order."""
    is_episodic: bool
    """Whether the units are episodes."""

    def part(self, part: Parts, most_decisions: float = np.inf) -> np.ndarray:
        """A part's stretches, or those of evenly spaced units if they would hold more."""
        own = self.stretches[np.isin(self.stretches["part"], part)]
        stride = max(1, int(np.ceil(own["length"].sum() / most_decisions)))
        return own[np.unique(own["unit"], return_inverse=True)[1] % stride == 0]


def divide(
    is_decision: np.ndarray,
    is_last: np.ndarray,
    episode: np.ndarray,
    has_episodes: bool,
    share: float,
) -> tuple[np.ndarray, bool]:
    """The stretches, and whether their units are episodes. No seed has a say in them.

    is_decision, is_last: bool [N], the rows that begin a whole transition, and those after which
    a stretch must end. episode [N] never falls. has_episodes: false if it only counts streams.
    share: of the test's part, and of validation's.
    """
    rows = np.flatnonzero(is_decision)
    _, firsts, unit, lengths = np.unique(episode[rows], True, True, True)
    are_many = len(lengths) >= _FEWEST_EPISODES and np.median(lengths) <= _LONGEST_BLOCK
    is_episodic = has_episodes and are_many
    elapsed = rows - rows[firsts][unit]
    if not is_episodic:
        size = np.clip(len(rows) // _BLOCK_COUNT, _SHORTEST_BLOCK, _LONGEST_BLOCK)
        unit = np.arange(len(rows)) // size
    goes_on = (np.diff(rows) == 1) & (np.diff(unit) == 0) & ~is_last[rows[:-1]]
    starts = np.flatnonzero(np.append(True, ~goes_on))
    stretches = np.zeros(len(starts), STRETCH)
    stretches["start"], stretches["length"] = rows[starts], np.diff(starts, append=len(rows))
    stretches["unit"], stretches["elapsed"] = unit[starts], elapsed[starts]
    stretches["part"] = _parts(unit[-1] + 1, share)[unit[starts]]
    return stretches, bool(is_episodic)


def _parts(count: int, share: float) -> np.ndarray:
    """[count]: shuffled within strata, since a regular pattern could match a day or a week."""
    held = np.diff(np.floor(np.arange(count + 1) * 2 * share + 0.5)) > 0
    parts = np.where(held, Part.VALIDATION + np.cumsum(held) % 2, Part.LEARNING)
    keys = np.arange(count) // _STRATUM + np.random.default_rng(0).random(count)
    return parts[np.argsort(keys)]


def rows_of(stretches: np.ndarray) -> np.ndarray:
    """The stretches' rows in turn, each with that of its last observation."""
    return spans(stretches["start"], stretches["length"] + 1)
