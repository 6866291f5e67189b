"""An environment's own statistics, and those of games against fixed opponents. On the console, none
is to be hidden or misread.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tfrl.environment.multi_agent.results import (
    OPPONENT,
    RATES,
    RATING,
    SEAT,
    is_game_result,
    points_of,
)
from tfrl.environment.summaries import RESERVED_NAMES, SUM_SUFFIX

_Z = 1.959964
"""For 95% intervals."""
_GROUPS = {SEAT: "as", OPPONENT: "against"}


def describe_figures(figures: Mapping[str, float]) -> list[str]:
    """Each figure with its name. One that differs from its episode's sum says that it is the last
    step's, and a sum that equals it is left out.
    """
    described = []
    for name, value in figures.items():
        if name.endswith(SUM_SUFFIX) and figures.get(name.removesuffix(SUM_SUFFIX)) == value:
            continue
        is_partial = figures.get(name + SUM_SUFFIX, value) != value
        label = f"{name} at the last step" if is_partial else name
        described.append(f"{label} {value:.4g}")
    return described


def own_figures(line: Mapping[str, Any]) -> list[str]:
    """`describe_figures` of the environment's own statistics in a test's or a baseline's line."""
    own = {k: v for k, v in line.items() if isinstance(v, float) and k not in RESERVED_NAMES}
    has_games = bool(line.get("settings", {}).get("opponent"))
    return describe_figures({k: v for k, v in own.items() if not (has_games and is_game_result(k))})


def percent(share: float, decimals: int = 0) -> str:
    """A percentage with more decimals where rounding would make it read as never or always."""
    while 0 < share < 1 and round(100 * share, decimals) in (0, 100):
        decimals += 1
    return f"{share:.{decimals}%}"


def game_statistics(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Rates with Wilson's intervals, in all, by seat and by opponent. And the rating."""
    found = _rates(rows, "")
    for field, word in _GROUPS.items():
        names = dict.fromkeys(row[field] for row in rows)
        for name in names if field == SEAT or len(names) > 1 else ():
            found |= _rates([row for row in rows if row[field] == name], f"_{word}_{name}")
    points = sum(map(points_of, rows))
    # With one drawn game more, so that it is finite.
    share, count = (points + 0.5) / (len(rows) + 1), len(rows) + 1
    low, high = _wilson(share, count)
    found |= {RATING: _elo(share), f"{RATING}_low": _elo(low), f"{RATING}_high": _elo(high)}
    pairings = {(row[SEAT], row[OPPONENT]) for row in rows}
    games = {tuple(row[k] for k in (SEAT, OPPONENT, "step", "value", *RATES)) for row in rows}
    return found | {"repeats_one_game": float(len(games) == len(pairings) < len(rows) / 4)}


def describe_games(line: Mapping[str, Any]) -> list[str]:
    """Lines for the console. None for a test without opponents."""
    if not (opponents := ", ".join(line["settings"].get("opponent", ()))):
        return []

    def rates(group: str) -> str:
        return ", ".join(
            f"{verb} {percent(line[name + group], 1)} "
            f"({line[f'{name}_low{group}']:.1%} to {line[f'{name}_high{group}']:.1%})"
            for verb, name in zip(("won", "drew", "lost"), RATES, strict=True)
        )

    lines = [f"Against {opponents}, with 95% intervals: {rates('')}"]
    for group in (name.removeprefix("games") for name in line if name.startswith("games_")):
        _, word, name = group.split("_", 2)
        lines.append(f"  {word} {name}, in {line['games' + group]:.0f}: {rates(group)}")
    low, high = line[f"{RATING}_low"], line[f"{RATING}_high"]
    lines.append(
        f"Rating {line[RATING]:+.0f} ({low:+.0f} to {high:+.0f}), where 0 is half of the points"
    )
    if line["repeats_one_game"]:
        lines.append(
            "From each seat, all games ran alike, so the rates tell of few lines of play. Neither "
            "the game nor the players seem to draw at random; --nogreedy makes the agent do so."
        )
    return lines


def _rates(rows: Sequence[Mapping[str, Any]], group: str) -> dict[str, float]:
    found = {f"games{group}": float(len(rows))} if group else {}
    for name in RATES:
        found[name + group] = share = sum(row[name] for row in rows) / len(rows)
        found[f"{name}_low{group}"], found[f"{name}_high{group}"] = _wilson(share, len(rows))
    return found


def _wilson(share: float, count: int) -> tuple[float, float]:
    room = _Z**2 / count
    half = math.sqrt(room * share * (1 - share) + room**2 / 4)
    low, high = ((share + room / 2 + side * half) / (1 + room) for side in (-1, 1))
    return (low if share > 0 else 0.0), (high if share < 1 else 1.0)


def _elo(share: float) -> float:
    """The lead in Elo points at which this share of the points is expected."""
    return 400 * math.log10(share / (1 - share))
