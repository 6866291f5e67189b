"""Finds out whether two instances may step at the same moment.

Instances that pass the survey, where they step in turn, may still share a scratch file or a buffer
within a step.
"""

import contextlib
import enum
import threading
import time
from collections.abc import Callable

from tfrl.environment.contract.players import Player, Recording, RemotePlayer, is_same
from tfrl.environment.contract.survey import SURVEY_STEPS, Neighbours
from tfrl.environment.spec import EnvironmentSpec
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError
from tfrl.system.threads import run_together
from tfrl.system.watchdog import TICK

_LEAST_ROUNDS, _MOST_ROUNDS = 2, 12
_SECONDS = 0.5


class Parallel(enum.Enum):
    """How an episode that is played in parallel compares with the same one played alone."""

    EQUAL = enum.auto()
    DIFFERS = enum.auto()
    UNKNOWN = enum.auto()
    """It does not repeat even alone, or an instance failed."""


def compare_in_parallel(spec: EnvironmentSpec, neighbours: Neighbours) -> Parallel:
    """Plays an episode while a second instance, on a thread or in a process, plays others.

    spec: with the survey's findings.
    """
    if spec.interference:
        return Parallel.DIFFERS
    if not spec.is_repeatable:
        is_apart = neighbours is Neighbours.OTHER_PROCESSES and not spec.reaches_out
        return Parallel.EQUAL if is_apart else Parallel.UNKNOWN
    kind = Player if neighbours is Neighbours.SAME_PROCESS else RemotePlayer
    try:
        with contextlib.closing(kind(spec, SURVEY_STEPS, seed=1)) as player:
            alone = player.record()
            for _ in range(2):  # One difference may be rare noise.
                if _agrees_beside(player, alone, lambda: kind(spec, SURVEY_STEPS, seed=2)):
                    return Parallel.EQUAL
                if not all(is_same(alone, player.record()) for _ in range(4)):
                    return Parallel.UNKNOWN
    except EnvironmentHung:
        raise
    except (EnvironmentFailure, UserError):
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
        deadline = time.monotonic() + _SECONDS
        for count in range(_MOST_ROUNDS):
            agreements.append(is_same(alone, player.record()))
            if not agreements[-1] or (count + 1 >= _LEAST_ROUNDS and time.monotonic() > deadline):
                break
        is_done.set()

    run_together([compare, keep_busy], is_done)
    return all(agreements)
