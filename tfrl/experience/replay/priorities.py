"""Priorities and importance weights for replay. Arguments share one shape unless stated."""

from typing import Any

import numpy as np

from tfrl.config.replay import ReplayConfig

MIN_PRIORITY = 1e-3
"""Added to each priority, so that every step can be drawn."""


def measured_size(source: str, reward: Any, error: Any, curiosity: Any) -> Any:
    """What --replay_priority=`source` measures, as an array or a tensor."""
    return abs({"reward": reward, "curiosity": curiosity}.get(source, error))


def priorities_of(source: str, size: np.ndarray) -> np.ndarray:
    """Each step's priority, from its `measured_size`."""
    if source == "uniform":
        return np.ones(size.shape)
    # A network that has diverged stops the run with a better message than the store's.
    return np.nan_to_num(size, posinf=0) + MIN_PRIORITY


def importance_weights(mass: np.ndarray, config: ReplayConfig, progress: float) -> np.ndarray:
    """Importance weights (N P)^-beta over their maximum, in which N and the total mass cancel.

    mass: priority^alpha; 0 gets weight 1. progress: the fraction of the run that is done, over
    which beta rises to 1.
    """
    start = config.replay_importance_exponent
    beta = start + (1 - start) * min(progress, 1)
    least = mass[mass > 0].min(initial=mass.max() or 1)
    return np.maximum((least / np.maximum(mass, least)) ** beta, config.replay_importance_floor)
