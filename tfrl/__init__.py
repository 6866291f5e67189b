"""Reinforcement learning on compiled TensorFlow graphs.

The names in `__all__` are the public Python API; every other module is internal.
Importing tfrl registers its worlds with Gymnasium, and switches off other libraries' telemetry.
It does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfrl.environment.graph_world import GraphWorld
from tfrl.system.errors import EnvironmentFailure, UserError
from tfrl.system.telemetry import switch_off_telemetry
from tfrl.system.version import __version__ as __version__
from tfrl.worlds.registration import register_worlds

if TYPE_CHECKING:
    from tfrl.algorithms.base import Algorithm
    from tfrl.algorithms.loss_term import LossTerm
    from tfrl.commands.api import (
        TestResult,
        TrainResult,
        Validation,
        export,
        load_policy,
        save_preset,
        test,
        train,
    )
    from tfrl.evaluation.rules.against_opponent import AgainstOpponent
    from tfrl.exporting.policy import Policy
    from tfrl.stats.loggers.base import Logger
    from tfrl.training.caller import Update

_MODULES = {
    "AgainstOpponent": "tfrl.evaluation.rules.against_opponent",
    "Algorithm": "tfrl.algorithms.base",
    "Logger": "tfrl.stats.loggers.base",
    "LossTerm": "tfrl.algorithms.loss_term",
    "Update": "tfrl.training.caller",
}

__all__ = [
    "AgainstOpponent",
    "Algorithm",
    "EnvironmentFailure",
    "GraphWorld",
    "Logger",
    "LossTerm",
    "Policy",
    "TestResult",
    "TrainResult",
    "Update",
    "UserError",
    "Validation",
    "export",
    "load_policy",
    "save_preset",
    "test",
    "train",
]


def __getattr__(name: str) -> Any:
    """Most names load on first use, so that `--help` and child processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'tfrl' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES.get(name, "tfrl.commands.api")), name)


def __dir__() -> list[str]:
    return __all__


switch_off_telemetry()
register_worlds()
