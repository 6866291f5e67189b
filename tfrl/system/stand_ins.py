"""Stand-ins for modules, which put an import off until the module is used.

importlib's `LazyLoader` cannot serve: in Python 3.11, every further `import` of a module loads it.
"""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any


class StandIn:
    """Imports its module when one of the module's names is first asked for."""

    def __init__(self, name: str, prepare: Callable[[], None] = lambda: None) -> None:
        self._name, self._prepare = name, prepare

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # Tools such as pytest probe every global.
            raise AttributeError(attribute)
        self._prepare()
        _withdraw(self)
        found = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, found)
        return found


@contextlib.contextmanager
def deferred_imports(*names: str) -> Iterator[None]:
    """Code that imports one of these modules meanwhile gets a stand-in, unless it is loaded."""
    stand_ins = {name: StandIn(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for each in stand_ins.values():
            _withdraw(each)


def _withdraw(stand_in: StandIn) -> None:
    if sys.modules.get(stand_in._name) is stand_in:
        del sys.modules[stand_in._name]
