"""A second opinion: replays the log under the policy, through a linear model of the plant.

A policy that errs a little to one side, step after step, can drift a slow plant to where it pays
dearly. Fitted Q may miss that among larger swings of the reward, which a linear model sees through.
"""

import numpy as np

from tfrl.offline.estimation.evidence import Evidence
from tfrl.offline.estimation.regression import random_features, ridge
from tfrl.spaces.actions import Action

_LAGS = 4
_ROWS_FOR_A_WEIGHT = 10
_NEARLY_AS_GOOD, _NEGLIGIBLE = 0.7, 1e-4
"""A model serves unless random features leave under this share of its squared error, and that is
more than a negligible share of what there is to predict."""
_FURTHEST = 10
"""In deviations."""


class LinearPlant:
    """The next observation is linear in the last few steps, and the reward is quadratic."""

    def __init__(self, evidence: Evidence, observed: np.ndarray) -> None:
        """observed: `Evidence.observed`."""
        self._evidence, self._observed = evidence, observed
        self._steps = steps = np.hstack([observed, evidence.encoded(evidence.logged)])
        rows = np.flatnonzero(evidence.is_decision & (evidence.offset >= _LAGS - 1))
        self._rows, size = rows, steps.shape[1]
        weight_count = max(size * (size + 3) // 2, size * _LAGS)
        self.fits = (
            len(rows) > _ROWS_FOR_A_WEIGHT * weight_count and not evidence.log.terminated.any()
        )
        """Whether such a model describes the log."""
        if self.fits:
            changes = observed[rows + 1] - observed[rows]
            self._dynamics = self._fit(self._lagged(steps, rows), changes)
            self._reward = self._fit(_with_products(steps[rows]), evidence.reward[rows, None])

    def gain(self, proposed: Action) -> float:
        """In reward per step. Each stretch keeps its disturbances, and moves by the differences."""
        evidence, steps, size = self._evidence, self._steps, self._observed.shape[1]
        wanted, rows = evidence.encoded(proposed), self._rows
        seen = self._lagged(steps, rows)
        seen[:, size : steps.shape[1]] = 0  # It does not see the action that it is to choose.
        feedback = ridge(seen, wanted[rows])[1:]
        lowest, highest = wanted.min(0), wanted.max(0)
        shift = np.zeros_like(steps)
        for now in evidence.rows_by_offset():
            now = now[evidence.is_decision[now]]
            action = np.clip(wanted[now] + self._lagged(shift, now) @ feedback, lowest, highest)
            shift[now, size:] = action - steps[now, size:]
            moved = shift[now, :size] + self._lagged(shift, now) @ self._dynamics
            shift[now + 1, :size] = np.clip(moved, -_FURTHEST, _FURTHEST)
        before, after = (_with_products(x[evidence.is_decision]) for x in (steps, steps + shift))
        return float(np.mean((after - before) @ self._reward))

    def _lagged(self, steps: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[rows, lags * F]: each row of steps [N, F], and those before it in its stretch."""
        offset = self._evidence.offset[rows, None]
        return np.hstack([steps[rows - lag] * (offset >= lag) for lag in range(_LAGS)])

    def _fit(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The weights, without the constant's. It clears `fits` if a curved model is far better."""
        is_fitted, errors = self._evidence.unit[self._rows] % 2 == 0, []
        curved = random_features(self._steps[self._rows], len(inputs))
        for each in (inputs, np.hstack([inputs, curved])):
            weights = ridge(each[is_fitted], targets[is_fitted])
            missed = weights[0] + each[~is_fitted] @ weights[1:] - targets[~is_fitted]
            errors.append(np.mean(missed**2, 0) + _NEGLIGIBLE * targets.var(0))
        self.fits &= bool(np.all(errors[1] >= _NEARLY_AS_GOOD * errors[0]))
        return ridge(inputs, targets)[1:]


def _with_products(values: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(values.shape[1])
    return np.hstack([values, values[:, first] * values[:, second]])
