"""Chooses the parts that describe and step an environment: a single agent's, or a game's.

They have the same interfaces, so the code that uses them serves both.
"""

from collections.abc import Callable
from typing import Any

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.backends.base import Backend
from tfrl.environment.backends.in_process import InProcessBackend
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.multi_agent.acting import TurnTakingLoop
from tfrl.environment.multi_agent.adapters import TurnTaking
from tfrl.environment.multi_agent.probe import describe_game
from tfrl.environment.multi_agent.regrouper import TurnRegrouper
from tfrl.environment.multi_agent.runner import GameRunner
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import ActingLoop, Actor
from tfrl.environment.stepping.decisions import Regrouper
from tfrl.environment.stepping.plain import PlainRunner, is_plain
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.environment.supervisor import Supervisor

Describer = Callable[[Any, EnvironmentConfig, str, bool], EnvironmentSpec]
"""From an open environment, its settings, the float type and whether it is for training."""


def describer_of(env: Any, single: Describer) -> Describer:
    return describe_game if isinstance(env, TurnTaking) else single


def open_runner(
    spec: EnvironmentSpec, name: str, render: bool = False, **options: Any
) -> EnvRunner:
    """The arguments are those of `EnvRunner`."""
    return (GameRunner if spec.roster else EnvRunner)(spec, name, render, **options)


def open_in_process(
    spec: EnvironmentSpec, indices: range, source: EpisodeSource, for_rules: bool = False
) -> InProcessBackend:
    """for_rules: its runners must show every turn, which plain ones do not."""
    single = PlainRunner if is_plain(spec) and not for_rules else EnvRunner
    return InProcessBackend(spec, indices, source, GameRunner if spec.roster else single)


def open_acting_loop(
    spec: EnvironmentSpec, backend: Backend, actor: Actor, supervisor: Supervisor
) -> ActingLoop:
    return (TurnTakingLoop if spec.roster else ActingLoop)(spec, backend, actor, supervisor)


def make_regrouper(spec: EnvironmentSpec, indices: range, joins_returns: bool) -> Regrouper:
    return TurnRegrouper(spec, indices, joins_returns) if spec.roster else Regrouper(spec)
