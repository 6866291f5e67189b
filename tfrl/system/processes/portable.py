"""Objects from a Python caller's program, which child processes cannot import by name."""

import contextlib
import functools
import sys
from typing import Any

import cloudpickle

from tfrl.system.errors import UserError

UNNAMED = "<python>:"
"""The prefix of such an object's stored name."""


class Portable:
    """Wraps an object so that it is pickled by value, and unpickled only by `open`."""

    description = "An object that was passed from Python"

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def is_picklable(self) -> bool:
        """Whether the object can be pickled for another process."""
        return self._packed is not None

    def check_picklable(self) -> None:
        if not self.is_picklable:
            raise UserError(
                f"{self.description} holds something that cannot be sent to another process, "
                "such as a lock or a connection. Create that in its own code instead."
            )

    def open(self) -> Any:
        if self._value is None:
            self.check_picklable()
            self._value = cloudpickle.loads(self._packed)
        return self._value

    @functools.cached_property
    def _packed(self) -> bytes | None:
        with contextlib.suppress(Exception):
            return cloudpickle.dumps(self._value)
        return None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_value": None, "_packed": self._packed}


def importable_name(value: Any) -> str | None:
    """`module:name`, if another process could import the value by it."""
    module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is value
    return f"{module}:{name}" if is_importable else None
