"""An episode's returns as statistics: each agent's and the team's, or the result of a game."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.multi_agent.roster import Roster
from tfrl.system import seeds

RATES = ("win_rate", "draw_rate", "loss_rate")
SEAT, OPPONENT, RATING = "seat", "opponent", "rating"
PAST_VERSION = "pool"
"""The `OPPONENT` of a game against a snapshot."""
TEAM_RETURN = "team_return"


class Seating(NamedTuple):
    """Who plays which side of an episode."""

    seat: int | None = None
    """The live policy's side. None if it plays them all."""
    opponent: int | None = None
    """The index of the fixed opponent on the other sides. None for a past version."""


def seating_of(roster: Roster, start: EpisodeStart) -> Seating:
    """An evaluation goes through the seats, and then the opponents. Training draws them."""
    if roster.opponents:
        round_, seat = divmod(start.number, len(roster.seats))
        return Seating(seat, round_ % len(roster.opponents))
    if roster.pool_share:
        generator = seeds.generator(start.seed, "seating")
        if generator.random() < roster.pool_share:
            return Seating(int(generator.integers(len(roster.seats))))
    return Seating()


def return_name(agent: str) -> str:
    return f"return_{agent}"


def points_of(summary: Mapping[str, Any]) -> float:
    """What a game counts in a rating: 1 for a win, and a half for a draw."""
    return summary["win_rate"] + summary["draw_rate"] / 2


def is_game_result(name: str) -> bool:
    """Whether an evaluation against opponents may have a statistic of this name."""
    return name.startswith((*RATES, RATING, "games_", "repeats_one_game"))


def is_reserved(name: str, roster: Roster) -> bool:
    """Whether the environment's statistic of this name needs another."""
    is_return = name.startswith("return_") and name.removeprefix("return_") in roster.agents
    return name in (SEAT, OPPONENT, TEAM_RETURN) or is_return or is_game_result(name)


def result_statistics(roster: Roster, seating: Seating, returns: list[float]) -> dict[str, Any]:
    """returns: each agent's. A side wins if its agents get more, on average, than the others."""
    if seating.seat is None:
        each = dict(zip(map(return_name, roster.agents), returns, strict=True))
        return {TEAM_RETURN: sum(returns)} | each
    is_own = np.equal(roster.seat_of, seating.seat)
    own, others = (np.mean(returns, where=side).item() for side in (is_own, ~is_own))
    is_draw = math.isclose(own, others, rel_tol=1e-9)
    outcomes = own > others and not is_draw, is_draw, own < others and not is_draw
    opponent = (
        PAST_VERSION if seating.opponent is None else str(roster.opponents[seating.opponent].name)
    )
    about = {SEAT: roster.seats[seating.seat], OPPONENT: opponent}
    return about | dict(zip(RATES, map(float, outcomes), strict=True))
