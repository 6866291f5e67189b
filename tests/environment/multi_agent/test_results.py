"""Who sits where in a game, and who has won it."""

from types import SimpleNamespace

import pytest

from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.multi_agent.results import (
    RATES,
    Seating,
    points_of,
    result_statistics,
    seating_of,
)
from tfrl.environment.multi_agent.roster import PolicySpaces, Roster

pytestmark = pytest.mark.quick
POLICIES = PolicySpaces("pair", None, None), PolicySpaces("lone", None, None)
OPPONENTS = SimpleNamespace(name="weak"), SimpleNamespace(name="strong")
TWO_AGAINST_ONE = Roster(("a", "b", "c"), (0, 0, 1), POLICIES, opponents=OPPONENTS)


def test_an_evaluation_goes_through_the_seats_and_then_the_opponents():
    seatings = [seating_of(TWO_AGAINST_ONE, EpisodeStart(0, number=n)) for n in range(5)]
    assert seatings == [(0, 0), (1, 0), (0, 1), (1, 1), (0, 0)]


@pytest.mark.parametrize(
    ("seat", "returns", "rates", "points"),
    [(0, [2, 2, 3], [0, 0, 1], 0), (1, [2, 2, 3], [1, 0, 0], 1), (0, [1, 3, 2], [0, 1, 0], 0.5)],
)
def test_a_side_wins_by_the_mean_of_its_agents(seat, returns, rates, points):
    result = result_statistics(TWO_AGAINST_ONE, Seating(seat, 1), returns)
    assert (result["seat"], result["opponent"]) == (("pair", "c")[seat], "strong")
    assert [result[name] for name in RATES] == rates and points_of(result) == points


def test_without_sides_each_agent_has_its_return_and_the_team_their_sum():
    result = result_statistics(TWO_AGAINST_ONE, Seating(), [1, 2, 4])
    assert result == {"team_return": 7, "return_a": 1, "return_b": 2, "return_c": 4}
