"""Priorities, importance weights, and a tree that draws by them in logarithmic time.

Arguments share one shape unless stated.
"""

from typing import Any

import numpy as np

from tfrl.config.replay import ReplayConfig

MIN_PRIORITY = 1e-3
"""Added to each priority, so that every step can be drawn."""
_FAN_OUT = 32
"""Wide nodes mean few levels, each one NumPy call, and little memory beside the leaves."""
_STRIDES = (16, 8, 4, 2, 1)
"""The strides of a binary search within one node."""
_MAX_PENDING = 256


def measured_size(source: str, reward: Any, error: Any, curiosity: Any) -> Any:
    """What --replay_priority=`source` measures, as an array or a tensor."""
    return abs({"reward": reward, "curiosity": curiosity}.get(source, error))


def priorities_of(source: str, size: np.ndarray) -> np.ndarray:
    """Each step's priority, from its `measured_size`."""
    if source == "uniform":
        return np.ones(size.shape)
    # A network that has diverged stops the run with a better message than the store's.
    return np.nan_to_num(size, posinf=0) + MIN_PRIORITY


def sequence_priorities(priority: np.ndarray, is_live: np.ndarray) -> np.ndarray:
    """R2D2's priority for all steps [L, N] of a sequence: mostly its largest, and a tenth its mean.

    The mean alone would flatten the differences between sequences.
    """
    if len(priority) == 1:
        return priority
    live = priority * is_live
    mixed = 0.9 * live.max(0) + 0.1 * live.sum(0) / np.maximum(is_live.sum(0), 1)
    return np.broadcast_to(mixed, priority.shape)


def importance_weights(mass: np.ndarray, config: ReplayConfig, progress: float) -> np.ndarray:
    """Importance weights (N P)^-beta over their maximum, in which N and the total mass cancel.

    mass: priority^alpha; 0 gets weight 1. progress: the fraction of the run that is done, over
    which beta rises to 1.
    """
    start = config.replay_importance_exponent
    beta = start + (1 - start) * min(progress, 1)
    least = mass[mass > 0].min(initial=mass.max() or 1)
    return np.maximum((least / np.maximum(mass, least)) ** beta, config.replay_importance_floor)


def search_in_order(bounds: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value [N], how many of the sorted bounds are at most that. Sorting the values first
    makes their searches several times quicker.
    """
    order, found = values.argsort(), np.empty(len(values), np.int64)
    found[order] = np.searchsorted(bounds, values[order], "right")
    return found


class SumTree:
    """A tree of partial sums. They are recomputed, never adjusted, so errors do not accumulate."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = [np.zeros((-(-size // _FAN_OUT), _FAN_OUT), np.float32)]
        while len(self._levels[-1]) > 1:
            self._levels.append(np.zeros((-(-len(self._levels[-1]) // _FAN_OUT), _FAN_OUT)))
        self._pending: list[np.ndarray] = []
        self._extent = _FAN_OUT
        """The leaves from here on have never been set."""

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._levels[0].reshape(-1)[indices]

    def __setitem__(self, indices: np.ndarray, masses: np.ndarray | float) -> None:
        self._levels[0].reshape(-1)[indices] = masses
        self._pending.append(indices // _FAN_OUT)
        if len(self._pending) > _MAX_PENDING:
            self._update_sums()

    @property
    def total(self) -> float:
        self._update_sums()
        return float(self._levels[-1].sum(dtype=float))

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The leaf at each fraction [N] of the total mass. It is never a leaf of mass 0."""
        self._update_sums()
        # A level with few sums beside the draws is searched as a whole, and those above skipped.
        counts = [-(-self._extent // _FAN_OUT**depth) for depth in range(len(self._levels))]
        depth = next(i for i, n in enumerate(counts) if n <= _FAN_OUT * max(len(shares) // 4, 1))
        masses = self._levels[depth].reshape(-1)[: counts[depth]]
        ends = masses.cumsum(dtype=float)
        rest = np.minimum(shares * ends[-1], np.nextafter(ends[-1], 0))
        nodes = search_in_order(ends, rest)
        rest -= ends[nodes] - masses[nodes]
        first = np.arange(len(nodes)) * _FAN_OUT
        for level in reversed(self._levels[:depth]):
            masses = level.take(nodes, 0)
            ends = masses.cumsum(1, dtype=float).ravel()
            # Rounding must not pass the end.
            rest = np.minimum(np.maximum(rest, 0), np.nextafter(ends[first + (_FAN_OUT - 1)], 0))
            place = first.copy()
            for stride in _STRIDES:
                place += stride * (ends[place + (stride - 1)] <= rest)
            rest -= ends[place] - masses.ravel()[place]
            nodes = nodes * _FAN_OUT + (place - first)
        return nodes

    def _update_sums(self) -> None:
        if not self._pending:
            return
        nodes, self._pending = np.concatenate(self._pending), []
        self._extent = max(self._extent, (int(nodes.max(initial=0)) + 1) * _FAN_OUT)
        for below, level in zip(self._levels, self._levels[1:], strict=False):
            nodes = np.unique(nodes)
            level.reshape(-1)[nodes] = below[nodes].sum(1, dtype=float)
            nodes //= _FAN_OUT
