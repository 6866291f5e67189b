"""--reward_function: the user's reward, from a row and the next."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.system.errors import UserError, one_line, suggestion
from tfrl.system.imports import ClassReference, is_available, load_object

_FLAG = "reward_function"
_ROWS_AT_ONCE = 1 << 14


def load_reward_function(reference: str) -> Callable[..., Any]:
    if isinstance(reference, ClassReference):
        return reference.portable.open()
    if not is_available(reference):
        raise UserError(f"This run's {_FLAG} came from a Python program. Pass it again.")
    return load_object(reference, _FLAG)


def rewards_of(
    function: Callable[..., Any],
    columns: Mapping[str, np.ndarray],
    texts: Mapping[str, list[str]],
    is_wanted: np.ndarray,
    has_next: np.ndarray,
    place: Callable[[int], str],
) -> np.ndarray:
    """[N], NaN where it is not wanted or the function gives NaN or None, or needs a next row
    that there is not.

    columns: each [N]. texts: of those that hold places among texts. place: names a row.
    """
    rewards, wanted = np.full(len(is_wanted), np.nan), np.flatnonzero(is_wanted)
    lookups = {name: np.array([*each, ""], object) for name, each in texts.items()}

    def as_dicts(rows: np.ndarray) -> list[dict[str, Any]]:
        cells = (
            lookups[name][np.nan_to_num(each[rows], nan=-1).astype(int)]
            if name in texts
            else each[rows]
            for name, each in columns.items()
        )
        return [
            dict(zip(columns, row, strict=True))
            for row in zip(*(x.tolist() for x in cells), strict=True)
        ]

    for rows in np.array_split(wanted, 1 + len(wanted) // _ROWS_AT_ONCE):
        for row, now, following in zip(
            rows, as_dicts(rows), as_dicts((rows + 1) % len(rewards)), strict=True
        ):
            try:
                reward = function(now, following if has_next[row] else {})
                rewards[row] = np.nan if reward is None else float(reward)
            except Exception as error:
                if not has_next[row] and has_next.any():
                    continue
                hint = (
                    suggestion(str(error.args[0]), columns) if isinstance(error, KeyError) else ""
                )
                raise UserError(
                    f"--{_FLAG} failed at {place(row)}. It takes a row and the next, as dicts, and "
                    f"returns a number. {one_line(error)}{hint}"
                ) from None
    return rewards
