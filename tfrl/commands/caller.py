"""The Python objects that the API passes to a run, which flags cannot express."""

from typing import NamedTuple

from tfrl.environment.opening.sources import PythonFactory
from tfrl.training.checkpoint_manager import Listener
from tfrl.training.update_hook import Hook


class Caller(NamedTuple):
    """An environment factory, a validation callback and a hook. The command line has none."""

    factory: PythonFactory | None = None
    listener: Listener | None = None
    hook: Hook | None = None


COMMAND_LINE = Caller()
