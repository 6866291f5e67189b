"""The errors that end a command."""

import difflib
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

from tfrl.system.masking import without_secrets


class _MaskedError(Exception):
    """Its message may quote settings, or an error of other people's code that quotes them."""

    def __init__(self, *messages: object) -> None:
        super().__init__(*(without_secrets(x) if isinstance(x, str) else x for x in messages))


class UserError(_MaskedError):
    """A mistake in the user's input. The message names the cause and a likely fix."""


class EnvironmentFailure(_MaskedError):
    """The environment's own code failed. The cause, or the message, holds its traceback."""


class EnvironmentHung(EnvironmentFailure):
    """The environment did not respond within the timeout."""


class CannotOpen(EnvironmentFailure):
    """The environment's constructor failed, perhaps because too many instances are open."""


class Interrupted(Exception):
    """The user asked to stop."""


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """' Did you mean X?' for the closest known word, or '' when none is close."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {prefix}{by_lower_case[close[0]]}?" if close else ""


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(without_secrets(str(error)).split())}"


def last_line(error: BaseException) -> str:
    """The last line of an error's message, which may be a whole traceback."""
    return without_secrets(str(error).strip() or repr(error)).splitlines()[-1]


def traceback_of(error: BaseException) -> str:
    return without_secrets("".join(traceback.format_exception(error)))


def describe_user_error(kind: type, method: str, error: BaseException) -> str:
    """Describes an error in a user's class: the method, the line in its file, and the cause."""
    files = {
        each.__code__.co_filename
        for base in kind.__mro__
        if not base.__module__.startswith("tfrl.")
        for each in vars(base).values()
        if hasattr(each, "__code__")
    }
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename in files]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{kind.__name__}.{method}() failed{place}. {short_cause(error)}"


def short_cause(error: BaseException) -> str:
    """The error on one line, without the bold type and the list of arguments that Keras adds."""
    text = one_line(error).partition("Arguments received")[0]
    return re.sub(r"(\x1b|\\x1b)\[\dm|\\n", " ", text).strip()[:400]
