"""Plays one seeded episode several times, on two instances, to see what else it depends on.

A sound environment repeats the episode on any instance, whatever was played before or beside it.
"""

import contextlib
import enum
import functools
import re
import statistics
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.contract.players import Player, Recording, RemotePlayer, is_same, same_columns
from tfrl.environment.contract.shared_objects import (
    changed_simulator,
    rewound_generators,
    shared_objects,
)
from tfrl.environment.opening.raw_reward import parts_of, wrappers_of
from tfrl.environment.spec import EnvironmentSpec
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError, last_line
from tfrl.system.threads import run_together
from tfrl.system.watchdog import TICK

SURVEY_STEPS = 50
_ROUNDS = 12
"""A random column passes for a shared one with a chance of at most 4 to the power of -_ROUNDS."""
_MAX_NUMBERS = 1 << 22
_STATISTIC = re.compile(
    r"(?<![a-z])(mean|rms|std|var|variance|running|mu)(?![a-z])|ormali[sz]|MinMax"
)
_LEAST_PARALLEL_ROUNDS, _MOST_PARALLEL_ROUNDS = 2, 12
_PARALLEL_SECONDS = 0.5


class Neighbours(enum.Enum):
    """Where a run's other instances live."""

    NONE = enum.auto()
    SAME_PROCESS = enum.auto()
    OTHER_PROCESSES = enum.auto()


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
    own_statistics: list[str]
    """The attributes by which the environment itself does so."""
    step_seconds: float
    reaches_out: bool
    shares_generator: bool
    """Whether instances affect each other, but only through a random generator."""


def survey(spec: EnvironmentSpec, neighbours: Neighbours, steps: int = SURVEY_STEPS) -> Findings:
    spec = with_private_generators(spec)
    size = sum(head.size for head in spec.observations.heads)
    steps = min(steps, max(SURVEY_STEPS, _MAX_NUMBERS // size))
    with contextlib.closing(Player(spec, steps, seed=1)) as player:
        first = player.record()
        moments = _moments(player.runner.env)
        fresh, used, interference = None, None, ""
        if neighbours is not Neighbours.NONE:
            fresh, used, interference = _beside_another(player, first, neighbours)
        is_disturbed = used is not None and not is_same(first, used)
        if used is None or is_disturbed:
            used = player.record() if not interference else first
        moved = [k for k, v in _moments(player.runner.env).items() if v != moments.get(k, v)]
    if fresh is None:  # It also shows that a second instance failed only because of the first.
        with contextlib.closing(Player(spec, steps, seed=2)) as other:
            fresh = other.record()
    new_ones_agree, used_agrees = (is_same(first, each) for each in (fresh, used))
    is_repeatable = new_ones_agree and used_agrees
    depends_on_history = new_ones_agree and not used_agrees
    # A wrapper that only normalises leaves the rewards and the endings as they were.
    only_observations = np.array_equal(first.outcome[:, ::2], used.outcome[:, ::2])
    return Findings(
        first,
        player.drawn_from,
        interference,
        is_repeatable,
        depends_on_history,
        _running_statistics(player.runner.env, depends_on_history and only_observations),
        moved if depends_on_history and only_observations and _are_moments(moved) else [],
        statistics.median(player.seconds),
        player.reaches_out,
        is_disturbed and is_repeatable and not interference,
    )


def _beside_another(
    player: Player, first: Recording, neighbours: Neighbours
) -> tuple[Recording | None, Recording | None, str]:
    """Opens a second instance. Returns its recording, the first one's beside it, and how the two
    interfere.
    """
    kind = Player if neighbours is Neighbours.SAME_PROCESS else RemotePlayer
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
            inner = _innermost(player)
            if isinstance(other, Player) and _innermost(other) is inner:
                return fresh, None, "gives the same object every time"
            beside = _record_beside(player, other.move)
            return fresh, beside, _sharing(player, other, first, beside)
    return None, None, f"cannot be opened while another instance is open ({cause})"


def _innermost(player: Player) -> Any:
    return parts_of(player.runner.env)[0]


def _sharing(
    player: Player,
    other: Player | RemotePlayer,
    alone: Recording,
    beside: Recording | None,
) -> str:
    """How two open instances share their state; empty if they do not."""
    objects = (
        shared_objects(_innermost(player), _innermost(other)) if isinstance(other, Player) else {}
    )

    def last_observation() -> np.ndarray:
        return np.hstack([each[-1] for each in other.record().observation.values()])

    if is_same(alone, beside):
        return ""
    if name := changed_simulator(objects, last_observation):
        return f"shares state between its instances: all of them change the object '{name}'"
    if _shares_state(player, other, objects):
        return "shares state between its instances: stepping one changes another's episode"
    return ""


def _shares_state(player: Player, other: Player | RemotePlayer, objects: dict[str, Any]) -> bool:
    """Whether some column always repeats when played alone, and never beside the other instance.

    Shared generators are rewound, so that they neither look like shared state nor hide it.
    """
    rewound = functools.partial(rewound_generators, _innermost(player), objects)

    def move(starts_over: bool) -> None:
        with rewound():
            other.move(starts_over)

    def agreement(neighbour: Callable[[bool], None] | None) -> np.ndarray:
        with rewound():
            return same_columns(alone, _record_beside(player, neighbour))

    with rewound():
        alone = player.record()
    is_suspect = ~agreement(move)
    for _ in range(_ROUNDS):
        if is_suspect.any():
            is_suspect &= agreement(None)
        if not is_suspect.any():
            return False
        is_suspect &= ~agreement(move)
    return bool(is_suspect.any())


def _record_beside(player: Player, neighbour: Callable[[bool], None] | None) -> Recording | None:
    """None if it fails, as an instance may whose state another has changed."""
    try:
        return player.record(neighbour)
    except EnvironmentHung:
        raise
    except (EnvironmentFailure, UserError):
        return None


def _moments(env: gym.Env) -> dict[str, str]:
    """The values of the environment's attributes that are named like statistics."""
    held = vars(env.unwrapped).items()
    return {k: repr(getattr(v, "__dict__", v)) for k, v in held if _STATISTIC.search(k)}


def _are_moments(names: list[str]) -> bool:
    """One changing `mean` may be a part of the task, but hardly a mean and a spread."""
    return len(names) > 1 or any(re.search("running|rms|ormali", name) for name in names)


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


class Parallel(enum.Enum):
    """How an episode that is played in parallel compares with the same one played alone."""

    EQUAL = enum.auto()
    DIFFERS = enum.auto()
    UNKNOWN = enum.auto()
    """It does not repeat even alone."""


def compare_in_parallel(spec: EnvironmentSpec, neighbours: Neighbours) -> Parallel:
    """Plays an episode while a second instance, on a thread or in a process, plays others.

    Instances that pass the survey, where they step in turn, may still share a scratch file or a
    buffer within a step. spec: with the survey's findings. An instance's failure is raised.
    """
    if spec.interference:
        return Parallel.DIFFERS
    if not spec.is_repeatable:
        is_apart = neighbours is Neighbours.OTHER_PROCESSES and not spec.reaches_out
        return Parallel.EQUAL if is_apart else Parallel.UNKNOWN
    kind = Player if neighbours is Neighbours.SAME_PROCESS else RemotePlayer
    with contextlib.closing(kind(spec, SURVEY_STEPS, seed=1)) as player:
        alone = player.record()
        for _ in range(2):  # One difference may be rare noise.
            if _agrees_beside(player, alone, lambda: kind(spec, SURVEY_STEPS, seed=2)):
                return Parallel.EQUAL
            if not all(is_same(alone, player.record()) for _ in range(4)):
                return Parallel.UNKNOWN
    return Parallel.DIFFERS


def _agrees_beside(
    player: Player | RemotePlayer, alone: Recording, open_other: Callable[[], Player | RemotePlayer]
) -> bool:
    has_begun, is_done = threading.Event(), threading.Event()
    agreements = []

    def keep_busy() -> None:
        # Made on its own thread, since some simulators belong to the thread that opened them.
        try:
            with contextlib.closing(open_other()) as other:
                other.move(starts_over=True)
                has_begun.set()
                while not is_done.is_set():
                    other.play_on()
        finally:
            has_begun.set()

    def compare() -> None:
        while not has_begun.wait(TICK):
            if is_done.is_set():  # The other instance has hung.
                return
        deadline = time.monotonic() + _PARALLEL_SECONDS
        for count in range(_MOST_PARALLEL_ROUNDS):
            agreements.append(is_same(alone, player.record()))
            is_enough = count + 1 >= _LEAST_PARALLEL_ROUNDS and time.monotonic() > deadline
            if not agreements[-1] or is_enough:
                break
        is_done.set()

    run_together([compare, keep_busy], is_done)
    return all(agreements)
