"""Opens the runner that suits an environment."""

from typing import Any

from tfrl.environment.multi_agent.runner import GameRunner
from tfrl.environment.runner import EnvRunner
from tfrl.environment.spec import EnvironmentSpec


def open_runner(
    spec: EnvironmentSpec, name: str, render: bool = False, **options: Any
) -> EnvRunner:
    """The arguments are those of `EnvRunner`."""
    return (GameRunner if spec.roster else EnvRunner)(spec, name, render, **options)
