"""A log's columns as spaces, and the conversion of values by name or by place."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tfrl.spaces.nesting import assemble, leaves, pick
from tfrl.system.errors import UserError


class LogColumn(NamedTuple):
    """A number within a range, or one of some options."""

    name: str
    low: float
    high: float
    options: tuple[Any, ...] = ()
    """All texts or all numbers, in ascending order."""
    is_whole: bool = False

    @property
    def is_text(self) -> bool:
        return bool(self.options) and isinstance(self.options[0], str)

    @property
    def first_code(self) -> int:
        """A space counts options from 0, but whole numbers in a row stand for themselves."""
        is_counted = self.is_whole and len(self.options) == self.high - self.low + 1
        return int(self.low) if is_counted else 0

    @property
    def needs_lookup(self) -> bool:
        """Whether its options are numbers that a space's values are not."""
        codes = range(self.first_code, self.first_code + len(self.options))
        return not self.is_text and self.options != tuple(codes)

    def code_of(self, value: Any) -> float:
        """The value as a space holds it."""
        if self.is_text:
            known, given = [each.casefold() for each in self.options], str(value).strip().casefold()
        else:
            try:
                known, given = list(self.options), float(value)  # type: ignore[assignment]
            except (TypeError, ValueError):
                raise UserError(f"'{self.name}' must be a number, not {value!r:.60}.") from None
            if not math.isfinite(float(given)):
                raise UserError(f"'{self.name}' is NaN or infinite.")
            if not known:
                return float(given)
        if given not in known:
            options = ", ".join(map(str, self.options[:20]))
            raise UserError(f"'{self.name}' is {value!r:.60}, and the log has only {options}.")
        return self.first_code + known.index(given)


class ColumnGroup(NamedTuple):
    """The observed columns, or those of the action.

    Their numbers are one Box, and their choices one space of choices. Where that alone would not
    do, they are a Dict of "numbers" and "choices".
    """

    columns: tuple[LogColumn, ...]
    is_action: bool

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.columns]

    @property
    def parts(self) -> dict[str, list[int]]:
        """The columns of each of the space's leaves, in their order."""
        numbers = [i for i, each in enumerate(self.columns) if not each.options]
        choices = [i for i, each in enumerate(self.columns) if each.options]
        return {k: v for k, v in (("numbers", numbers), ("choices", choices)) if v}

    @property
    def space(self) -> spaces.Space:
        parts = {k: self._leaf([self.columns[i] for i in v]) for k, v in self.parts.items()}
        if len(parts) > 1 or any(each.needs_lookup for each in self.columns):
            return spaces.Dict(list(parts.items()))
        return parts.popitem()[1]

    def encode(self, given: Any, space: spaces.Space) -> Any:
        """From a mapping by name, or values in the columns' order, to a value of `space`."""
        if hasattr(given, "keys"):  # Such as a row of a data frame.
            if missing := [name for name in self.names if name not in given]:
                raise UserError(f"The observation lacks {', '.join(map(repr, missing))}.")
            values = [np.asarray(given[name], object).ravel() for name in self.names]
            given = np.concatenate(values)
        if len(given := np.asarray(given, object).ravel()) != len(self.columns):
            raise UserError(
                f"The observation has {len(given)} values, and needs {len(self.columns)}: "
                f"{', '.join(self.names)}."
            )
        codes = np.array([each.code_of(x) for each, x in zip(self.columns, given, strict=True)])
        typed = (
            codes[places].astype(float if kind == "numbers" else int)
            for kind, places in self.parts.items()
        )
        return assemble(space, typed)

    def decode(self, nested: Any, space: spaces.Space) -> list[Any]:
        """From a value of `space` to the columns' values in the log's units."""
        values: list[Any] = [None] * len(self.columns)
        for (path, _), places in zip(leaves(space), self.parts.values(), strict=True):
            for place, code in zip(places, np.ravel(pick(nested, path)).tolist(), strict=True):
                own = self.columns[place]
                values[place] = own.options[code - own.first_code] if own.options else code
        return values

    def describe(self) -> list[dict[str, Any]]:
        """As JSON. A text's number is its place among the options."""
        return [each._asdict() for each in self.columns]

    def _leaf(self, columns: list[LogColumn]) -> spaces.Space:
        if columns[0].options:
            sizes, starts = [len(x.options) for x in columns], [x.first_code for x in columns]
            if self.is_action and len(columns) == 1:
                return spaces.Discrete(sizes[0], start=starts[0])
            return spaces.MultiDiscrete(sizes, start=starts)
        if not self.is_action:
            return spaces.Box(-math.inf, math.inf, (len(columns),), np.float32)
        dtype: Any = np.int64 if all(each.is_whole for each in columns) else np.float64
        low, high = (np.array(each, dtype) for each in zip(*(x[1:3] for x in columns), strict=True))
        return spaces.Box(low, high, dtype=dtype)


class ColumnLayout(NamedTuple):
    """What a policy's inputs and outputs mean, if it began with a table."""

    observed: ColumnGroup
    acted: ColumnGroup

    @classmethod
    def of(cls, observed: Sequence[LogColumn], acted: Sequence[LogColumn]) -> "ColumnLayout":
        return cls(ColumnGroup(tuple(observed), False), ColumnGroup(tuple(acted), True))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ColumnLayout":
        observed, acted = (
            [LogColumn(**each | {"options": tuple(each["options"])}) for each in stored[side]]
            for side in ("observation", "action")
        )
        return cls.of(observed, acted)

    def describe(self) -> dict[str, Any]:
        return {"observation": self.observed.describe(), "action": self.acted.describe()}
