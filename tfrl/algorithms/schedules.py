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
    """Those in `SCHEDULED`. With encoder freezing, a last one is 1 while the encoders train."""
    schedules, loss, optimizer = config.schedules, config.loss, config.optimizer

    def share(name: str, shape: str) -> float:
        return _share(schedules, name, shape, global_step, config.run.max_timestep)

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
    if optimizer.encoder_frozen_steps:
        spell = optimizer.encoder_trainable_steps
        values.append(global_step % (spell + optimizer.encoder_frozen_steps) < spell)
    return np.array(values)


def tau_at(config: TrainConfig, global_step: int) -> float:
    own = config.off_policy
    return own.tau * _share(own, "tau", own.tau_schedule, global_step, config.run.max_timestep)


def _share(section: object, name: str, shape: str, global_step: int, budget: int) -> float:
    period = getattr(section, f"{name}_decay_steps") or budget / (4 if shape == "stepwise" else 1)
    rate = getattr(section, f"{name}_decay_rate")
    rate = _DEFAULT_RATES.get(shape, 0.1) if rate is None else rate
    return _SHAPES[shape](global_step / period, rate)
