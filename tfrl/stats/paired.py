"""The paired difference between the agent's returns and a baseline's."""

from typing import Any

import numpy as np

_CONFIDENCE = 0.95
_ROUNDING = 1e-9


def paired_difference(leads: np.ndarray) -> dict[str, Any]:
    """The mean of the agent's leads [episodes], with Student's interval. One episode has none."""
    from scipy.special import stdtrit  # It is slow to import, and few commands need it.

    leads = np.where(np.abs(leads) < _ROUNDING, 0, leads)
    count, mean = len(leads), float(leads.mean())
    low = high = None
    verdict = "not yet distinguishable"
    if count > 1:
        margin = stdtrit(count - 1, (1 + _CONFIDENCE) / 2) * leads.std(ddof=1) / count**0.5
        low, high = mean - float(margin), mean + float(margin)
        verdict = "better" if low > 0 else "worse" if high < 0 else verdict
    return {
        "difference": mean,
        "difference_low": low,
        "difference_high": high,
        "verdict": verdict,
        "episodes_won": int((leads > 0).sum()),
        "episodes_lost": int((leads < 0).sum()),
    }
