"""Hyperparameters as functions of the global step. They enter the graphs as tensors."""

from collections.abc import Callable

import numpy as np

from tfrl.config.schema import TrainConfig

SCHEDULED = ("learning_rate", "clip_range", "entropy_coefficient")

# Each maps the periods elapsed, and the share left after one period, to the share left now.
_SHAPES: dict[str, Callable[[float, float], float]] = {
    "constant": lambda periods, rate: 1.0,
    "linear": lambda periods, rate: 1 - (1 - rate) * min(periods, 1),
    "exponential": lambda periods, rate: rate**periods,
    "inverse_time": lambda periods, rate: 1 / (1 + (1 / rate - 1) * periods),
    "stepwise": lambda periods, rate: rate ** int(periods),
}
_DEFAULT_RATES = {"linear": 0.0, "stepwise": 0.5}


def scheduled_values(config: TrainConfig, global_step: int) -> np.ndarray:
    """[3], in the order of `SCHEDULED`."""
    schedules, loss = config.schedules, config.loss

    def share(name: str, shape: str) -> float:
        whole_run = config.run.max_timestep / (4 if shape == "stepwise" else 1)
        period = getattr(schedules, f"{name}_decay_steps") or whole_run
        rate = getattr(schedules, f"{name}_decay_rate")
        rate = _DEFAULT_RATES.get(shape, 0.1) if rate is None else rate
        return _SHAPES[shape](global_step / period, rate)

    shape = schedules.learning_rate_schedule
    if schedules.learning_rate_decay is False:
        shape = "constant"
    elif schedules.learning_rate_decay and shape == "constant":
        shape = "linear"
    of_members = loss.ensemble_entropy_coefficients or [loss.entropy_coefficient]
    entropy = sum(of_members) / len(of_members) * loss.entropy_regularization
    values = [
        config.optimizer.learning_rate * share("learning_rate", shape),
        loss.clip_range * share("clip", schedules.clip_schedule),
        entropy * share("entropy", schedules.entropy_schedule),
    ]
    return np.array(values)
