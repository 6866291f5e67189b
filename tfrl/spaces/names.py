"""What the entries and options of an observation or an action are called."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tfrl.spaces.nesting import option_counts


class HeadNames(NamedTuple):
    """The names of one head. Whatever has none is numbered."""

    title: str
    size: int
    entries: tuple[str, ...] = ()
    options: tuple[tuple[str, ...], ...] = ()
    """For each entry, its categories or choices."""
    channels: tuple[str, ...] = ()

    def entry(self, index: int) -> str:
        if self.entries:
            return self.entries[index]
        return self.title if self.size == 1 else f"{self.title}[{index}]"

    def options_of(self, index: int, start: int, count: int) -> list[str]:
        """The names of an entry's `count` options, whose values begin at `start`."""
        if self.options:
            return list(self.options[index])
        return [str(start + option) for option in range(count)]


def read_names(given: Any, title: str, space: Any, channel_count: int = 0) -> HeadNames:
    """Reads what a hook gives for one head. Raises ValueError if that does not fit the space."""
    plain = HeadNames(title, math.prod(space.shape))
    if isinstance(given, str):
        return plain._replace(title=given)
    if isinstance(space, spaces.Discrete) and not isinstance(given, Mapping):
        given = {title: given}
    if isinstance(given, Mapping):
        options = tuple(map(_texts, given.values()))
        if (counts := option_counts(space)) != [len(each) for each in options]:
            raise ValueError(f"'{title}' has {counts or 'no'} options")
        return plain._replace(entries=_texts(list(given)), options=options)
    if len(names := _texts(given)) == plain.size:
        return plain._replace(entries=names)
    if len(names) == channel_count:
        return plain._replace(channels=names)
    raise ValueError(f"'{title}' has {plain.size} entries, not {len(names)}")


def has_same_entries(first: spaces.Space, second: spaces.Space) -> bool:
    return (first.shape, option_counts(first)) == (second.shape, option_counts(second))


def _texts(given: Any) -> tuple[str, ...]:
    return tuple(map(str, np.ravel(np.array(given, object))))
