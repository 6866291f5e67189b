"""Messages for the user. The command line decides where they appear."""

import contextlib
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from tfrl.system.masking import without_secrets


def _mask(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True


log = logging.getLogger("tfrl")
log.addFilter(_mask)


class WarnOnce:
    """Logs only the first warning on each topic."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            log.warning(message)


def warn_once(message: str) -> None:
    """Logs a warning, and drops its repeats, even those that helper processes send."""
    log.warning(message)
    log.addFilter(_OtherThan(without_secrets(message)))


class _OtherThan(NamedTuple):
    """A filter that equals its like, so that a repeated warning does not add another."""

    message: str

    def filter(self, record: logging.LogRecord) -> bool:
        return record.getMessage() != self.message


_NOISE = re.compile(rb"^(WARNING: All log messages before absl|[IWE]0000 ).*\n", re.MULTILINE)


@contextlib.contextmanager
def without_tensorflow_noise() -> Iterator[None]:
    """Filters TensorFlow's start-up messages out of standard error during an import. Some come from
    C++ before any log level applies.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            held.seek(0)
            os.write(2, _NOISE.sub(b"", held.read()))
