"""The one way to run an object in another process, whether spawned, forked or a Ray actor.

A `Host` builds the object and calls its methods. Errors and log messages travel back as values.
"""

import logging
import operator
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from tfrl.system.errors import (
    CannotOpen,
    EnvironmentFailure,
    EnvironmentHung,
    Interrupted,
    UserError,
    one_line,
)
from tfrl.system.messages import log


class ChildFailed(EnvironmentFailure):
    """The hosted object raised an exception. The message is its traceback."""


class Answer(NamedTuple):
    error: Exception | None
    result: Any = None


class LogMessage(NamedTuple):
    level: int
    text: str


class Host:
    """Builds an object and calls its methods, returning errors as values and forwarding logs."""

    def __init__(self, build: Callable[[], Any], send_log: Callable[[LogMessage], None]) -> None:
        """If `build` fails, every call returns its error."""
        log.handlers, log.propagate = [_Forwarder(send_log)], False
        self._failure, self.hosted = _attempt(build)

    def call(self, method: str, *arguments: Any) -> Answer:
        """method: the object's own, or a public part's as in "manager.state"."""
        if self._failure:
            return Answer(self._failure)
        return _attempt(operator.attrgetter(method)(self.hosted), *arguments)

    def close(self) -> None:
        if hasattr(self.hosted, "close"):
            self.hosted.close()


class _Forwarder(logging.Handler):
    def __init__(self, send: Callable[[LogMessage], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(LogMessage(record.levelno, record.getMessage()))


def _attempt(function: Callable[..., Any], *arguments: Any) -> Answer:
    try:
        return Answer(None, function(*arguments))
    except UserError as error:
        return Answer(UserError(str(error)))
    except Interrupted:
        return Answer(Interrupted())
    except EnvironmentHung as error:  # Its message shows where.
        return Answer(ChildFailed(str(error)))
    except Exception as error:
        cause = f"\n{error} {one_line(error.__cause__)}" if error.__cause__ else ""
        trace = "".join(traceback.format_exception(error.__cause__ or error)).rstrip()
        kind = CannotOpen if isinstance(error, CannotOpen) else ChildFailed
        return Answer(kind(trace + cause))
