"""Plays one seeded episode several times, on two instances, to see what else it depends on.

A sound environment repeats the episode on any instance, whatever was played before or beside it.
"""

import contextlib
import enum
import itertools
import re
import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.contract.shared_objects import (
    changed_simulator,
    has_generator,
    shared_objects,
)
from tfrl.environment.multi_agent.adapters import TurnTaking
from tfrl.environment.probe import play_randomly
from tfrl.environment.raw_reward import wrappers_of
from tfrl.environment.runner import StepResult
from tfrl.environment.runners import open_runner
from tfrl.environment.spec import EnvironmentSpec
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError, last_line
from tfrl.system.processes import ChildProcess
from tfrl.system.watchdog import SECONDS_TO_START, watched

SURVEY_STEPS = 50
_LONG_ENOUGH = 4
"""In steps. Shorter episodes are played several times over."""
_ROUNDS = 12
"""A random column passes for a shared one with a chance of at most 4 to the power of -_ROUNDS."""
_MAX_NUMBERS = 1 << 22
_STATISTIC = re.compile(
    r"(?<![a-z])(mean|rms|std|var|variance|running|mu)(?![a-z])|ormali[sz]|MinMax"
)


class Neighbours(enum.Enum):
    """Where a run's other instances live."""

    NONE = enum.auto()
    SAME_PROCESS = enum.auto()
    OTHER_PROCESSES = enum.auto()


class Recording(NamedTuple):
    """L steps of random play, in float64, as the environment returned them."""

    observation: dict[str, np.ndarray]
    """[L, entries] by head."""
    outcome: np.ndarray
    """[L, 3]: the raw reward, the reward after any wrappers, and whether the episode ended."""

    @property
    def table(self) -> np.ndarray:
        return np.hstack([*self.observation.values(), self.outcome])


class Findings(NamedTuple):
    """What a survey saw."""

    recording: Recording
    shared_generators: frozenset[str]
    interference: str
    """Why two instances cannot be used at once; empty if they can."""
    is_repeatable: bool
    depends_on_history: bool
    """Whether new instances agree with each other, and a used one differs."""
    running_statistics: str
    """The name of a wrapper that normalises observations by what it has seen, if there is one."""
    step_seconds: float
    may_share: bool
    """Whether instances affect each other, perhaps only through a random generator."""


def survey(spec: EnvironmentSpec, neighbours: Neighbours, steps: int = SURVEY_STEPS) -> Findings:
    spec = with_private_generators(spec)
    size = sum(head.size for head in spec.observations.heads)
    steps = min(steps, max(SURVEY_STEPS, _MAX_NUMBERS // size))
    with contextlib.closing(_Player(spec, steps, seed=1)) as player:
        first = player.record()
        fresh, used, interference = None, None, ""
        if neighbours is not Neighbours.NONE:
            fresh, used, interference = _beside_another(player, first, neighbours)
        if used is None or not _same_columns(first, used).all():
            used = player.record() if not interference else first
    if fresh is None:  # It also shows that a second instance failed only because of the first.
        with contextlib.closing(_Player(spec, steps, seed=2)) as other:
            fresh = other.record()
    new_ones_agree, used_agrees = (_same_columns(first, each).all() for each in (fresh, used))
    depends_on_history = bool(new_ones_agree and not used_agrees)
    # A wrapper that only normalises leaves the rewards and the endings as they were.
    only_observations = np.array_equal(first.outcome[:, ::2], used.outcome[:, ::2])
    return Findings(
        first,
        player.drawn_from,
        interference,
        bool(new_ones_agree and used_agrees),
        depends_on_history,
        _running_statistics(player.runner.env, depends_on_history and only_observations),
        statistics.median(player.seconds),
        player.may_share,
    )


class _Player:
    """An instance that plays the surveyed episode, or other episodes beside that one."""

    def __init__(self, spec: EnvironmentSpec, steps: int, seed: int) -> None:
        self.spec, self.steps = spec, steps
        self.runner = open_runner(spec, spec.config.env_type, seed=seed)
        self.drawn_from: frozenset[str] = frozenset()
        self.may_share = False
        self.seconds: list[float] = []
        """How long each step and reset took."""
        self._elsewhere: Iterator[Any] = iter(())

    def record(self, neighbour: "_Player | _RemotePlayer | None" = None) -> Recording:
        """Plays an episode, or several short ones. A neighbour moves after each reset and step."""
        runner, heads = self.runner, self.spec.observations.heads
        seen: dict[str, list[np.ndarray]] = {head.name: [] for head in heads}
        outcomes = []
        for count, result in enumerate(self._episodes(first=1), 1):
            for head in heads:
                given = runner.raw_head(head)
                seen[head.name].append(np.array(given, np.float64).ravel())
            is_over = bool(result and result.is_over)
            rewards = (result.raw_reward, sum(result.step_rewards)) if result else (0, 0)
            outcomes.append((*rewards, is_over))
            is_enough = runner.step_count >= _LONG_ENOUGH or count > 4 * _LONG_ENOUGH
            is_last = count > self.steps or (is_over and is_enough)
            if runner.generators and (is_over or is_last):
                self.drawn_from |= runner.generators.drawn_from()
            if is_last:
                break
            if neighbour:
                neighbour.move(starts_over=count == 1)
        return Recording({k: np.array(v) for k, v in seen.items()}, np.array(outcomes, float))

    def move(self, starts_over: bool) -> None:
        if starts_over:
            self._elsewhere = self._episodes(first=1000)
            next(self._elsewhere)
        next(self._elsewhere)

    def close(self) -> None:
        self.runner.close()

    def _episodes(self, first: int) -> Iterator[StepResult | None]:
        for number in itertools.count(first):
            start = time.perf_counter()
            for result in play_randomly(self.runner, number, self.steps):
                self.seconds.append(time.perf_counter() - start)
                yield result
                start = time.perf_counter()


class _RemotePlayer:
    """A `_Player` in a process of its own."""

    def __init__(self, spec: EnvironmentSpec, steps: int, seed: int) -> None:
        self._child = ChildProcess(_Player, spec, steps, seed)

    def record(self) -> Recording:
        return self._call("record")

    def move(self, starts_over: bool) -> None:
        self._call("move", starts_over)

    def close(self) -> None:
        self._child.close()

    @watched(SECONDS_TO_START)
    def _call(self, method: str, *arguments: Any) -> Any:
        return self._child.call(method, *arguments)


def _beside_another(
    player: _Player, first: Recording, neighbours: Neighbours
) -> tuple[Recording | None, Recording | None, str]:
    """Opens a second instance. Returns its recording, the first one's beside it, and how the two
    interfere.
    """
    kind = _Player if neighbours is Neighbours.SAME_PROCESS else _RemotePlayer
    for _ in range(2):  # One failure may be chance.
        with contextlib.ExitStack() as cleanup:
            try:
                other = kind(player.spec, player.steps, seed=2)
                cleanup.callback(other.close)
                fresh = other.record()
            except EnvironmentHung:
                raise
            except EnvironmentFailure as fault:
                cause = last_line(fault.__cause__ or fault)
                continue
            inner = _innermost(player.runner.env)
            if isinstance(other, _Player) and _innermost(other.runner.env) is inner:
                return fresh, None, "gives the same object every time"
            beside = _record_beside(player, other)
            return fresh, beside, _sharing(player, other, first, beside)
    return None, None, f"cannot be opened while another instance is open ({cause})"


def _innermost(env: gym.Env) -> Any:
    return env.game.unwrapped if isinstance(env, TurnTaking) else env.unwrapped


def _sharing(
    player: _Player,
    other: _Player | _RemotePlayer,
    alone: Recording,
    beside: Recording | None,
) -> str:
    """How two open instances share their state; empty if they do not."""
    objects = (
        shared_objects(player.runner.env, other.runner.env) if isinstance(other, _Player) else {}
    )

    def last_observation() -> np.ndarray:
        return np.hstack([each[-1] for each in other.record().observation.values()])

    is_same = _same_columns(alone, beside).all()
    if not is_same and (name := changed_simulator(objects, last_observation)):
        return f"shares state between its instances: all of them change the object '{name}'"
    if not _shares_state(player, other, alone, beside):
        return ""
    if has_generator(objects):  # Then its episodes may only be other random ones.
        player.may_share = True
        return ""
    return "shares state between its instances: stepping one changes another's episode"


def _shares_state(
    player: _Player, other: _Player | _RemotePlayer, alone: Recording, beside: Recording | None
) -> bool:
    """Whether some column always repeats when played alone, and never beside the other instance."""
    is_suspect = ~_same_columns(alone, beside)
    for _ in range(_ROUNDS):
        if is_suspect.any():
            is_suspect &= _same_columns(alone, player.record())
        if not is_suspect.any():
            return False
        is_suspect &= ~_same_columns(alone, _record_beside(player, other))
    return bool(is_suspect.any())


def _record_beside(player: _Player, other: _Player | _RemotePlayer) -> Recording | None:
    """None if it fails, as an instance may whose state another has changed."""
    try:
        return player.record(other)
    except EnvironmentHung:
        raise
    except (EnvironmentFailure, UserError):
        return None


def _same_columns(first: Recording, second: Recording | None) -> np.ndarray:
    """Bool [columns]: which entries of the observation and the outcome ran the same way."""
    table = first.table
    if second is None or len(second.outcome) != len(table):
        return np.zeros(table.shape[1], bool)
    return np.isclose(table, second.table, rtol=0, atol=0, equal_nan=True).all(0)


def _running_statistics(env: gym.Env, observations_drift: bool) -> str:
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gym.wrappers.NormalizeObservation):
            is_running = wrapper.update_running_mean
        else:
            names = " ".join([type(wrapper).__name__, *vars(wrapper)])
            is_own = not type(wrapper).__module__.startswith(("gymnasium.", "tfrl."))
            is_running = observations_drift and is_own and bool(_STATISTIC.search(names))
        if is_running:
            return type(wrapper).__name__
    return ""
