"""Chooses the parts that step an environment: a single agent's, or those for taking turns.

They have the same interfaces, so the code that uses them serves both.
"""

from typing import Any

from tfrl.environment.backends.base import Backend
from tfrl.environment.backends.in_process import InProcessBackend
from tfrl.environment.backends.plain import PlainBackend, is_plain
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.multi_agent.regrouper import TurnRegrouper
from tfrl.environment.multi_agent.runner import GameRunner
from tfrl.environment.multi_agent.stepping import GameBackend, TurnTakingLoop
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import ActingLoop, Actor
from tfrl.environment.stepping.decisions import Regrouper
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.environment.supervisor import Supervisor


def open_runner(
    spec: EnvironmentSpec, name: str, render: bool = False, **options: Any
) -> EnvRunner:
    """The arguments are those of `EnvRunner`."""
    return (GameRunner if spec.roster else EnvRunner)(spec, name, render, **options)


def open_in_process(
    spec: EnvironmentSpec, indices: range, source: EpisodeSource
) -> InProcessBackend:
    kind = GameBackend if spec.roster else PlainBackend if is_plain(spec) else InProcessBackend
    return kind(spec, indices, source)


def open_acting_loop(
    spec: EnvironmentSpec, backend: Backend, actor: Actor, supervisor: Supervisor
) -> ActingLoop:
    return (TurnTakingLoop if spec.roster else ActingLoop)(spec, backend, actor, supervisor)


def make_regrouper(spec: EnvironmentSpec, indices: range, joins_returns: bool) -> Regrouper:
    return TurnRegrouper(spec, indices, joins_returns) if spec.roster else Regrouper(spec)
