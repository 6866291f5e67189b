"""The errors that end a command."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's input. The message names the cause and a likely fix."""


class EnvironmentFailure(Exception):
    """The environment's own code failed. The cause, or the message, holds its traceback."""


class EnvironmentHung(EnvironmentFailure):
    """It gave no answer in time."""


class Interrupted(Exception):
    """The user asked to stop."""


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """' Did you mean X?' for the closest known word, or '' when none is close."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {prefix}{by_lower_case[close[0]]}?" if close else ""


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def last_line(error: BaseException) -> str:
    """Of a message that may be a whole traceback."""
    return (str(error).strip() or repr(error)).splitlines()[-1]
