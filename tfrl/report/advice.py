"""Plain warnings for the known ways in which training goes wrong."""

from typing import NamedTuple

import numpy as np

from tfrl.algorithms.base import Algorithm
from tfrl.stats.digest import Digest, Series
from tfrl.stats.input_ranges import Range, StoredRanges

_COLLAPSED_FRACTION = 0.03
"""A categorical policy has collapsed below this fraction of its peak entropy."""
_COLLAPSED_NATS = 3.0
"""The entropy drop per continuous action at which its standard deviation has shrunk twentyfold."""
_LARGE_KL = 0.1
_MIN_EXPLAINED_VARIANCE = 0.05
_SATURATED = 0.9
_MIN_UPDATES = 20
_MIN_DECISIONS = 1000
_FIRST_EPISODES = 50


class Advice(NamedTuple):
    title: str
    finding: str
    remedy: str


def advise(
    metrics: Digest,
    returns: Digest,
    continuous_actions: int,
    has_novelty: bool,
    algorithm: type[Algorithm],
) -> list[Advice]:
    """Looks for known signs of failing training in a run's logs.

    Low entropy, saturated actions and low explained variance count only while the return has not
    risen, since an agent that has mastered its task may show them all.
    """
    episodes, rates = returns.series("extrinsic_reward"), metrics.series("rollout_reward_per_step")
    ratings = metrics.series("validation_rating")  # A game's returns may cancel out.
    no_reward = None if len(ratings.step) else _no_reward(episodes, rates, has_novelty, algorithm)
    found = [no_reward, _exploding_kl(metrics)]
    curves = (episodes, metrics.series("extrinsic_reward"), rates)
    is_stuck = not _has_risen(next((each for each in curves if len(each.step) > 1), rates))
    if len(ratings.step):
        # With more than two seats, even play earns less than half of the points.
        is_stuck = metrics.series("validation_rating_low").mean[-1] <= min(0, ratings.mean[0])
    if is_stuck:
        found.append(_entropy_collapse(metrics.series("entropy"), continuous_actions, algorithm))
        found.append(_saturated(metrics.series("action_saturation"), algorithm))
    has_had_time = metrics.last.get("update_count", _MIN_UPDATES) >= _MIN_UPDATES
    # With novelty, the agent learns from its intrinsic value head until it finds a reward.
    if is_stuck and has_had_time and not (has_novelty and no_reward):
        found.append(_poor_critic(metrics.series("explained_variance")))
    found.append(_skipped(metrics.series("skipped_steps")))
    return [each for each in found if each]


def advise_on_inputs(stored: StoredRanges) -> list[Advice]:
    """Looks for inputs that have had one value throughout training."""
    constant, is_useful = [], {}
    for head, own in stored.ranges.items():
        is_constant = own.low == own.high
        is_useful[head] = not is_constant.all()
        if names := stored.names[head]:
            suspects = np.flatnonzero(is_constant & ~_is_unvisited_category(own))
            constant += [f"{names[i]} was always {own.low[i]:.5g}" for i in suspects]
        elif not is_useful[head]:
            constant.append(f"the image {head} never changed")
    if not constant or stored.decision_count < _MIN_DECISIONS:
        return []
    more = f", and {len(constant) - 4} more were constant" if len(constant) > 4 else ""
    kept = [head for head, each in is_useful.items() if each]
    flag = f"--observation_keys={','.join(kept)}" if 0 < len(kept) < len(is_useful) else ""
    return [
        Advice(
            "A constant input",
            f"In {stored.decision_count:,} decisions, {', '.join(constant[:4])}{more}.",
            "If that should vary, the environment has a fault. Otherwise a new run can leave it "
            f"out, with {flag or 'a wrapper in --env_wrappers'}.",
        )
    ]


def _is_unvisited_category(own: Range) -> np.ndarray:
    """Bool [entries]. In a one-hot code, an entry that stays 0 is only a state never visited."""
    flags = np.count_nonzero((own.low == 0) & (own.high == 1))
    return (own.high == 0) & (flags >= max(2, np.count_nonzero(own.low < own.high) / 2))


def _recent(series: Series) -> np.ndarray:
    """A mask of the entries in the last fifth of the run."""
    return series.step >= 0.8 * series.step.max(initial=0)


def _has_risen(rewards: Series) -> bool:
    """Whether the mean ends at least half way from its start to its peak, and above the noise."""
    if len(rewards.step) < 2:
        return False
    count = len(rewards.step)
    enough = int(np.searchsorted(np.cumsum(rewards.rows), _FIRST_EPISODES))
    early, late = slice(1 + min(enough, count // 5)), slice(-max(1, count // 20), None)
    start, now = (np.average(rewards.mean[k], weights=rewards.rows[k]) for k in (early, late))
    variance = np.mean(rewards.std[early] ** 2) + rewards.mean[early].var()
    noise = 3 * np.sqrt(variance * sum(1 / rewards.rows[k].sum() for k in (early, late)))
    return bool(now - start > max(noise, (np.quantile(rewards.mean, 0.9) - start) / 2))


def _no_reward(
    episodes: Series, rates: Series, has_novelty: bool, algorithm: type[Algorithm]
) -> Advice | None:
    explore = "train longer" if has_novelty else "add --novelty=episodic"
    remedy = (
        f"Check the reward with tfrl check. If it is only rare, {explore}, "
        f"raise --{algorithm.exploration_flag}, or reward steps towards the goal."
    )
    bounds = np.concatenate([episodes.low, episodes.high, rates.low, rates.high])
    if len(bounds) and not bounds.any():
        return Advice("No reward seen yet", "Every reward so far was 0.", remedy)
    if episodes.rows.sum() >= 10 and episodes.low.min() == episodes.high.max():
        finding = f"Every episode so far returned {episodes.low[0]:.5g}, so there is no signal."
        return Advice("No reward seen yet", finding, remedy)
    return None


def _exploding_kl(metrics: Digest) -> Advice | None:
    kl = metrics.series("kl")
    peaks = metrics.series("kl_max") if "kl_max" in metrics.fields else kl
    if not len(kl.step):
        return None
    recent, worst = float(kl.mean[_recent(kl)].mean()), int(peaks.high.argmax())
    if recent > _LARGE_KL:
        finding = f"Recent updates move the policy by a KL of {recent:.3g}."
    elif peaks.high[worst] > 10 * _LARGE_KL:
        finding = f"KL reached {peaks.high[worst]:.3g} near step {peaks.step[worst]:,.0f}."
    else:
        return None
    return Advice(
        "Exploding KL",
        f"{finding} Steady learning stays below about 0.03.",
        "Lower --learning_rate or --epoch_count.",
    )


def _entropy_collapse(
    entropy: Series, continuous_actions: int, algorithm: type[Algorithm]
) -> Advice | None:
    if not len(entropy.step):
        return None
    peak, now = entropy.high.max(), entropy.mean[-1]
    if continuous_actions:
        has_collapsed = peak - now > _COLLAPSED_NATS * continuous_actions
    else:
        has_collapsed = peak > 0 and now < max(_COLLAPSED_FRACTION * peak, 0.01)
    if not has_collapsed:
        return None
    return Advice(
        "Entropy collapse",
        f"Entropy is down to {now:.3g} from {peak:.3g}, with no lasting gain in return. "
        "The agent has stopped exploring.",
        f"Raise --{algorithm.exploration_flag}, or lower --learning_rate.",
    )


def _saturated(shares: Series, algorithm: type[Algorithm]) -> Advice | None:
    recent = float(shares.mean[_recent(shares)].mean()) if len(shares.step) else 0
    if recent < _SATURATED:
        return None
    noise = "" if algorithm.network_type else " or --initial_log_std"
    return Advice(
        "Saturated actions",
        f"An action was at its bound in {recent:.0%} of the recent decisions, with no lasting gain "
        "in return. There, a small change of the policy changes nothing.",
        f"Lower --learning_rate{noise}, and see that the action space's bounds suit the task.",
    )


def _poor_critic(explained: Series) -> Advice | None:
    recent = float(np.median(explained.mean[_recent(explained)])) if len(explained.step) else 1
    if recent >= _MIN_EXPLAINED_VARIANCE:
        return None
    return Advice(
        "The critic explains nothing",
        f"Explained variance is {recent:.2g}, so its estimates are mostly noise.",
        "Keep both normalisers on, and lower --gamma. If the observation hides what matters, "
        "add --network_has_internal_state.",
    )


def _skipped(skipped: Series) -> Advice | None:
    if not (count := round(float(skipped.mean @ skipped.rows))):
        return None
    return Advice(
        "Gradients that were not finite",
        f"{count:,} gradient steps were skipped.",
        "Lower --learning_rate, or turn the normalisers on.",
    )
