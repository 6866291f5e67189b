"""Estimates a policy's reward beside the log's own, and decides what may be claimed."""

import functools
from typing import Any

import numpy as np

from tfrl.algorithms.acting.compiler import Compiler
from tfrl.environment.rewards import ReturnFilter
from tfrl.offline.estimation import fitted_q
from tfrl.offline.estimation.evidence import MOST_INPUTS, PER_STEP, Evidence
from tfrl.offline.estimation.linear_plant import LinearPlant
from tfrl.offline.estimation.support import Support
from tfrl.runs.figures import percent
from tfrl.spaces.actions import Action
from tfrl.system import seeds

UNKNOWN = "cannot tell"
MOST_OUTSIDE = 0.2
FIT_COUNT, GRADIENT_STEPS = 8, 4000
_FEWEST_DECISIONS, _FEWEST_UNITS = 200, 5
_CONFIDENCE = 0.95
_DECAY_BY_SIZE, _STRONGEST_DECAY = 3600, 0.65
"""The weight decay, times the decisions. With less, a few rare states sway a small log's fits."""
_RESAMPLING = 0.5
"""A fit weights each episode or block by 1 plus or minus this, and spreads are divided by it. A
full bootstrap would drop the only block that shows some rare state, and guess wildly there.
"""
_CHECK_TOLERANCE = 0.25
"""Of the deviation of the log's own returns, on top of the check's interval."""
_WIDEST = 8
"""In the same deviations: an interval beyond this makes the estimate meaningless."""

Estimate = dict[str, Any]
"""docs/features/logs.md lists its fields."""


class Estimator:
    """Holds what all estimates on one part of a log share, such as the resamples."""

    def __init__(self, evidence: Evidence, fit_count: int, seed: int, compilation: str) -> None:
        self.evidence, self._fit_count, self._seed = evidence, fit_count, seed
        compiler = Compiler("xla" if compilation in ("auto", "xla") else "graph")
        self._fit = compiler.compile("fitted_q", fitted_q.fit, [])
        # The log's own policy is known only where it has acted, so both fits leave out the rest.
        has_next = np.append(evidence.is_decision[1:], False)[: len(evidence.rows)]
        self._rows = np.flatnonzero(evidence.is_decision & (has_next | evidence.terminated))

    @property
    def lack(self) -> str:
        """Why no policy can be estimated here; empty if one can."""
        evidence, count = self.evidence, len(self._rows)
        if evidence.is_too_wide:
            return f"its observations have over {MOST_INPUTS:,} numbers"
        units = len(np.unique(evidence.unit[evidence.is_start]))
        if count < _FEWEST_DECISIONS or units < _FEWEST_UNITS:
            return (
                f"the held-out part has {count:,} consecutive decisions in {units} episodes or "
                f"blocks, and needs {_FEWEST_DECISIONS} in {_FEWEST_UNITS}"
            )
        return ""

    @functools.cached_property
    def doubt(self) -> str:
        """Why no estimate can be trusted here, whatever the policy; empty if one may."""
        if self.lack or self._support.has_variety:
            return self.lack
        return "in the same state its action never varied, so nothing shows what another would do"

    def estimate(self, proposed: Action) -> Estimate:
        """proposed: `Evidence.proposals`."""
        evidence = self.evidence
        about = {"measure": evidence.measure, "decision_count": int(evidence.is_decision.sum())}
        if self.lack:
            return about | {"verdict": UNKNOWN, "reason": self.lack}
        generator = seeds.generator(self._seed, "estimate")
        signs = np.resize([1, -1], (evidence.unit_count, self._fit_count)).T
        weight = 1 + _RESAMPLING * generator.permuted(signs, axis=0)[:, evidence.unit]
        q_values = self._q_values(proposed, weight, generator)
        is_per_step = evidence.measure == PER_STEP
        scale = 1 - evidence.gamma if is_per_step else 1
        share = weight * evidence.is_start
        checks, values = scale * (q_values * share).sum(2) / share.sum(1)
        returns = self._returns(evidence.reward, q_values[0].mean(0))
        own = np.mean(evidence.reward[evidence.is_decision] if is_per_step else returns)
        check, gain = checks.mean(), (values - checks).mean()
        error, zeros = abs(check - own), np.zeros(len(evidence.rows))
        opinions = [0.0]
        if self._plant.fits:
            opinions.append(self._plant.gain(proposed) * (evidence.horizon or 1) - gain)
        # A disaster that this part happens to lack may be the policy's doing, twice as often.
        below, above = min(opinions) - error - 2 * evidence.unseen_loss, max(opinions) + error
        found = {
            "estimate": check + gain,
            "estimate_low": check + gain - _margin(values) + below,
            "estimate_high": check + gain + _margin(values) + above,
            "logged": own,
            "logged_beyond": 0 if is_per_step else self._returns(zeros, zeros + 1).mean(),
            "check": check,
            "gain": gain,
            "gain_low": gain - _margin(values - checks) + below,
            "gain_high": gain + _margin(values - checks) + above,
            "outside_share": self._support.is_outside(proposed).mean(),
            "logged_outside_share": self._support.is_outside(evidence.logged).mean(),
        }
        found = {name: float(value) for name, value in found.items()}
        return about | found | self._verdict(found, _margin(checks), scale * returns.std())

    def _verdict(self, found: dict[str, float], check_margin: float, spread: float) -> Estimate:
        """spread: the deviation of the log's own returns, in the estimate's measure."""
        low, high, rounding = found["gain_low"], found["gain_high"], 1e-5 * abs(found["logged"])
        tolerance = check_margin + _CHECK_TOLERANCE * spread + rounding
        if self.doubt:
            reason = self.doubt
        elif (outside := found["outside_share"]) > MOST_OUTSIDE:
            reason = f"in {percent(outside)} of the decisions, it does what was never tried there"
        elif not abs(found["check"] - found["logged"]) <= tolerance:
            reason = "the method fails its check, on the log's own policy"
        elif low > rounding or high < -rounding:
            return {"verdict": "better" if low > 0 else "worse"}
        elif high - low <= _WIDEST * spread + rounding:
            return {"verdict": "not distinguishable"}
        else:
            reason = "the fits disagree by far more than the log's own returns do"
        return {"verdict": UNKNOWN, "reason": reason}

    @functools.cached_property
    def _plant(self) -> LinearPlant:
        return LinearPlant(self.evidence, self._observed)

    @functools.cached_property
    def _observed(self) -> np.ndarray:
        return self.evidence.observed()

    @functools.cached_property
    def _states(self) -> np.ndarray:
        return self.evidence.states(self._observed)

    @functools.cached_property
    def _support(self) -> Support:
        return Support(self.evidence, self._observed)

    def _q_values(
        self, proposed: Action, weight: np.ndarray, generator: np.random.Generator
    ) -> Any:
        """[2, K, N], in the reward's units. weight [K, N]."""
        evidence, rows = self.evidence, self._rows
        reward, discount = evidence.reward, evidence.gamma * ~evidence.terminated
        longest = evidence.horizon or 1 / (1 - evidence.gamma)
        bounds = np.array([reward[rows].min(), reward[rows].max()]) * longest
        if evidence.terminated.any():
            bounds = np.array([min(bounds[0], 0), max(bounds[1], 0)])
        # Q is learned as its distance from what the mean reward would give, so no offset counts.
        usual = reward[rows].mean()
        level = np.full(len(reward), usual / (1 - discount[rows].mean()))
        if evidence.horizon:
            level = usual * (evidence.horizon - evidence.elapsed)
        surplus = reward + discount * np.roll(level, -1) - level
        duration = min(longest, 1 / (1 - discount[rows].mean()))
        scale = surplus[rows].std() * duration**0.5 or 1.0
        inputs = [
            np.hstack([self._states, evidence.encoded(x)]) for x in (evidence.logged, proposed)
        ]
        limits = (bounds - [level.max(), level.min()]) / scale
        numbers = np.stack(inputs), surplus / scale, discount, weight, limits
        *data, limits = (np.asarray(each, np.float32) for each in numbers)
        draws = generator.choice(rows, (GRADIENT_STEPS, fitted_q.MINIBATCH)).astype(np.int32)
        weight_decay = np.array(min(_DECAY_BY_SIZE / len(rows), _STRONGEST_DECAY), np.float32)
        problem = fitted_q.Problem(data[0], data[1], data[2], data[3], draws, limits, weight_decay)
        first = fitted_q.first_weights(self._fit_count, inputs[0].shape[1], generator)
        return level + scale * self._fit(problem, first).astype(float)

    def _returns(self, reward: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """From each start, of reward [N]. At a cut-off stretch's last row, beyond [N] counts."""
        evidence = self.evidence
        is_last = np.append(~evidence.is_decision[1:], True) | evidence.terminated
        reward = np.where(is_last & ~evidence.terminated, beyond, reward)
        backwards = (
            each[::-1, None] for each in (reward, np.ones(len(reward)), np.roll(is_last, 1))
        )
        return ReturnFilter(1, evidence.gamma)(*backwards)[::-1, 0][evidence.is_start]


def _margin(values: np.ndarray) -> float:
    """Half the interval, from the fits' results. They are resamples, so more do not narrow it."""
    from scipy.special import stdtrit  # It is slow to import, and few commands need it.

    deviation = values.std() / _RESAMPLING
    return float(stdtrit(len(values) - 1, (1 + _CONFIDENCE) / 2) * deviation)


def describe_estimate(found: Estimate) -> list[str]:
    """Lines for the console and the report. The first is the answer."""
    measure = found["measure"]
    if found["verdict"] == UNKNOWN:
        lines = [f"The log cannot tell whether the policy would do better: {found['reason']}."]
    else:
        link = "from" if found["verdict"] == "not distinguishable" else "than"
        lines = [
            f"By its estimate, the policy is {found['verdict']} {link} the log's own: a difference "
            f"of {found['gain']:+.3g} (95% interval {found['gain_low']:+.3g} to "
            f"{found['gain_high']:+.3g}).",
            f"Its {measure} is estimated at {found['estimate']:.5g} ({found['estimate_low']:.5g} "
            f"to {found['estimate_high']:.5g}).",
        ]
    if found.get("logged_beyond", 0) > 0.1:
        lines.append(
            f"The log's episodes are cut off early, so {percent(found['logged_beyond'])} of the "
            "weight in its own figure is an estimate too, and the check is weak."
        )
    if "logged" in found:
        lines += [
            f"The log's own {measure} is {found['logged']:.5g}. As a check, the same method "
            f"estimates that at {found['check']:.5g}.",
            f"The policy leaves what the log has seen in {percent(found['outside_share'], 1)} of "
            "the decisions. "
            f"The log itself does in {percent(found['logged_outside_share'], 1)}.",
        ]
    return lines
