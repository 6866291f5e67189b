"""What a run is given besides its settings."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from tfrl.config.schema import TrainConfig
from tfrl.environment.given import GivenFactory
from tfrl.environment.spec import EnvironmentSpec
from tfrl.stats.value_maps import ValueMaps

Listener = Callable[[int, float, dict[str, float]], None]
"""Hears a checkpoint's step, its validation score and its statistics."""


class Onlookers(NamedTuple):
    """Who else sees each checkpoint."""

    test_spec: EnvironmentSpec | None
    value_maps: ValueMaps | None
    listener: Listener | None


class Caller(NamedTuple):
    factory: GivenFactory | None = None
    listener: Listener | None = None

    def equip(self, config: TrainConfig) -> TrainConfig:
        environment = dataclasses.replace(config.environment, factory=self.factory)
        return dataclasses.replace(config, environment=environment)


COMMAND_LINE = Caller()
