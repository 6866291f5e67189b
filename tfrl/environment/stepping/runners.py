"""Opens the runner that suits an environment."""

from typing import Any

from tfrl.environment.multi_agent.runner import GameRunner
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import EnvRunner


def open_runner(
    spec: EnvironmentSpec, name: str, render: bool = False, **options: Any
) -> EnvRunner:
    """The arguments are those of `EnvRunner`."""
    return (GameRunner if spec.roster else EnvRunner)(spec, name, render, **options)
