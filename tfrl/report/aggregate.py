"""Scores over seeds, as Agarwal et al. (2021) advise: the interquartile mean, bootstrapped."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_RESAMPLES = 2000
_POINTS = 120


class Estimate(NamedTuple):
    """Each is [N]. One seed gives no interval, and then both ends are NaN."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis, without a quarter at each end, rounded down."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def estimate(scores: np.ndarray) -> Estimate:
    """scores [N, seeds]. The interval holds 95% of the resamples, which are always the same."""
    centre, seeds = interquartile_mean(scores), scores.shape[1]
    if seeds < 2:
        return Estimate(centre, centre * np.nan, centre * np.nan)
    drawn = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, seeds))
    ends = [np.quantile(interquartile_mean(row[drawn]), [0.025, 0.975]) for row in scores]
    return Estimate(centre, *np.reshape(ends, (-1, 2)).T)


def estimate_curve(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, Estimate]:
    """From each seed's x and y. Only the range that all seeds cover is given, so that no seed's
    start or end poses as a change in score.
    """
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    points = np.linspace(start, end, _POINTS if start < end else int(start == end))
    return points, estimate(np.stack([np.interp(points, x, y) for x, y in curves], axis=1))
