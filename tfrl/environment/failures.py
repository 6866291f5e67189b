"""Tells a failure of an environment's own code from a broken contract and from a hang."""

import contextlib
from collections.abc import Callable, Iterator

from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError


@contextlib.contextmanager
def failing_as(message: str) -> Iterator[None]:
    """Around an environment's code: what it raises becomes an `EnvironmentFailure`."""
    try:
        yield
    except (UserError, EnvironmentHung):
        raise
    except (Exception, SystemExit) as error:
        raise EnvironmentFailure(message) from error


def succeeds(function: Callable[[], object]) -> bool:
    """Whether an environment's code runs through. A broken contract or a hang is still raised."""
    try:
        function()
    except (UserError, EnvironmentHung):
        raise
    except (Exception, SystemExit):
        return False
    return True
