"""Hyperparameters as functions of the global step. They enter the graphs as tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tfrl.config.learning import OptimizerConfig
from tfrl.system.lazy import tf

# Each maps the periods elapsed, and the fraction left after one, to the fraction left now.
_SHAPES: dict[str, Callable[[float, float], float]] = {
    "constant": lambda periods, rate: 1.0,
    "linear": lambda periods, rate: 1 - (1 - rate) * min(periods, 1),
    "exponential": lambda periods, rate: rate**periods,
    "inverse_time": lambda periods, rate: 1 / (1 + (1 / rate - 1) * periods),
    "stepwise": lambda periods, rate: rate ** int(periods),
}
_DEFAULT_RATES = {"linear": 0.0, "stepwise": 0.5}
_LEFT_WHEN_EXTENDED = 0.1
"""The least that an extended run gets of a value without which it would learn nothing."""


class Budget(NamedTuple):
    """--max_timestep and what it was before, which schedules follow when a resume changes it."""

    total_steps: int
    earlier: tuple[int, ...] = ()
    """Pairs, flattened: the step at which a budget was replaced, and that budget."""

    @property
    def changes(self) -> list[tuple[int, int]]:
        return list(zip(self.earlier[::2], self.earlier[1::2], strict=False))

    def progress(self, global_step: int, most_when_extended: float = 1.0) -> float:
        """The share of the run that is done. What a change finds left is spread over the new rest.

        most_when_extended: a larger budget sets the share back to this, if it is beyond it.
        """
        done, start = 0.0, 0
        budgets = [budget for _, budget in self.changes] + [self.total_steps]

        def advanced(step: int, budget: int) -> float:
            return done + (1 - done) * (step - start) / max(budget - start, 1)

        for (step, budget), following in zip(self.changes, budgets[1:], strict=True):
            if global_step < step:
                return advanced(global_step, budget)
            most = most_when_extended if following > budget else 1.0
            done, start = min(advanced(step, budget), most), step
        return advanced(global_step, self.total_steps)

    def changed(self, global_step: int, total_steps: int) -> Budget:
        """The budget after a resume from this step. A rollback has undone any later changes."""
        budget = next((old for step, old in self.changes if step >= global_step), self.total_steps)
        kept = [each for each in self.changes if each[0] < global_step]
        if global_step > 0 and budget != total_steps:
            kept.append((global_step, budget))
        return Budget(total_steps, tuple(number for pair in kept for number in pair))


class Schedule(NamedTuple):
    """How a value decays over a run. None takes the shape's default."""

    shape: str
    period: int | None
    rate: float | None
    """The fraction that is left after one period."""

    @property
    def falls_to_zero(self) -> bool:
        return self.shape == "linear" and not self.rate

    def fraction_left(self, global_step: int, budget: Budget) -> float:
        return self._left(global_step, budget.progress(global_step))

    def step_size_left(self, global_step: int, budget: Budget) -> float:
        """`fraction_left` for a value at whose 0 learning stops. An extension keeps it above 0."""
        most = 1 - _LEFT_WHEN_EXTENDED if self.falls_to_zero else 1
        return self._left(global_step, budget.progress(global_step, most))

    def _left(self, global_step: int, progress: float) -> float:
        periods_in_a_run = 4 if self.shape == "stepwise" else 1
        periods = global_step / self.period if self.period else progress * periods_in_a_run
        rate = _DEFAULT_RATES.get(self.shape, 0.1) if self.rate is None else self.rate
        return _SHAPES[self.shape](periods, rate)


def progress_of(settings: Mapping[str, Any], global_step: int) -> float:
    """The share of the run that is done, from its flags."""
    return Budget(settings["max_timestep"], settings["earlier_budgets"]).progress(global_step)


def decay_of(settings: Mapping[str, Any], name: str, global_step: int) -> float:
    """The share of a step size that is left, under --{name}_schedule and --{name}_decay_*."""
    own = (settings[f"{name}_{each}"] for each in ("schedule", "decay_steps", "decay_rate"))
    budget = Budget(settings["max_timestep"], settings["earlier_budgets"])
    return Schedule(*own).step_size_left(global_step, budget)


def optimizer_schedules(
    config: OptimizerConfig, global_step: int, total_steps: int
) -> dict[str, float]:
    """The learning rate, and `encoders_train`, which is 0 while they are frozen."""
    shape = config.learning_rate_shape
    schedule = Schedule(shape, config.learning_rate_decay_steps, config.learning_rate_decay_rate)
    budget, trainable = Budget(total_steps, config.earlier_budgets), config.encoder_trainable_steps
    rate = config.learning_rate * schedule.step_size_left(global_step, budget)
    encoders_train = global_step % (trainable + config.encoder_frozen_steps) < trainable
    return {"learning_rate": rate, "encoders_train": float(encoders_train)}


class Scheduled:
    """The current values of all schedules, inside a graph. They enter it as one float64 vector."""

    def __init__(self, names: Sequence[str], vector: tf.Tensor) -> None:
        self._names, self._vector = list(names), vector

    def __getitem__(self, name: str) -> tf.Tensor:
        return self._vector[self._names.index(name)]

    def __contains__(self, name: str) -> bool:
        return name in self._names
