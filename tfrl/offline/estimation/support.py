"""What the log has seen: which actions were tried in states like a given one."""

import numpy as np

from tfrl.offline.estimation.evidence import Evidence
from tfrl.offline.estimation.regression import random_features, ridge
from tfrl.spaces.actions import Action

_MOST_ASKED, _MOST_KNOWN, _NEIGHBOURS = 2000, 10_000, 50
_USUAL = 0.99
"""An action is outside if it is further from the tried ones than this share of the logged are."""
_LEAST_VARIATION = 0.1
"""Of a number's whole deviation. Less may be only what the regression cannot fit."""
_CLOSEST, _LEAST_DISSENT = 10, 0.01


class Support:
    """Compares M decisions with their nearest neighbours in other episodes or blocks.

    A neighbour's numbers count from what the log's policy does on average in the neighbour's own
    state. Otherwise the differences between states would pass for variety in the actions.
    """

    def __init__(self, evidence: Evidence, observed: np.ndarray) -> None:
        """observed: `Evidence.observed`."""
        self._evidence, logged = evidence, evidence.logged
        decisions = np.flatnonzero(evidence.is_decision)
        known = decisions[:: -(-len(decisions) // _MOST_KNOWN)]
        self.rows = asked = known[:: -(-len(known) // _MOST_ASKED)]
        """[M]"""
        here, there = observed[asked].astype(np.float32), observed[known].astype(np.float32)
        distances = np.sum(there**2, 1) - 2 * here @ there.T
        distances[evidence.unit[asked, None] == evidence.unit[known]] = np.inf
        count = min(_NEIGHBOURS, len(known) // 10)
        nearest = np.argpartition(distances, count, axis=1)[:, :count]
        ranks = np.take_along_axis(distances, nearest, 1).argsort(1)
        self._neighbours = known[np.take_along_axis(nearest, ranks, 1)]

        features = np.hstack([observed, random_features(observed, len(known))])
        weights = ridge(features[known], logged.numbers[known])
        self._usual = weights[0] + features @ weights[1:]
        self._residual = logged.numbers - self._usual
        self._deviation = np.maximum(self._residual[known].std(0), 1e-6)
        self._limit = np.quantile(self._distance(logged), _USUAL)

    def is_outside(self, action: Action) -> np.ndarray:
        """Bool [M], for actions [N, ...]: no neighbour made such a choice, or set such numbers."""
        chosen = self._evidence.logged.choices[self._neighbours]
        is_tried = (chosen == action.choices[self.rows, None]).any(1).all(1)
        return ~is_tried | (self._distance(action) > self._limit)

    @property
    def has_variety(self) -> bool:
        """Whether any part of the action differs between decisions in the same state."""
        choices, numbers = self._evidence.logged
        rows, closest = self.rows, self._neighbours[:, :_CLOSEST]
        are_agreed = (choices[closest] == choices[closest[:, :1]]).all(1)
        dissent = (are_agreed & (choices[rows] != choices[closest[:, 0]])).sum(0)
        is_fixed = (are_agreed.mean(0) > 0.5) & (dissent <= _LEAST_DISSENT * are_agreed.sum(0))
        # Means of sizes, since squares would be mostly those few beside a threshold of the rule.
        spreads = [np.abs(x[rows] - x[closest[:, 0]]).mean(0) for x in (numbers, self._residual)]
        whole = np.abs(numbers[rows] - numbers[rows].mean(0)).mean(0) * 2**0.5
        return bool(
            not is_fixed.all() or np.any(np.minimum(*spreads) > _LEAST_VARIATION * whole + 1e-9)
        )

    def _distance(self, action: Action) -> np.ndarray:
        """[M]: from the nearest of the neighbours' numbers, in deviations."""
        own = (action.numbers - self._usual)[self.rows, None]
        gaps = (own - self._residual[self._neighbours]) / self._deviation
        return np.linalg.norm(gaps, axis=2).min(1)
