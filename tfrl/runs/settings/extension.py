"""Lets a resumed run's schedules go on from where they are when its --max_timestep changes."""

from tfrl.algorithms.ops.schedules import Schedule
from tfrl.config.budget import Budget
from tfrl.config.fields import flatten_config
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.settings.validation import schedule_shapes
from tfrl.system.errors import UserError

_STOPS_LEARNING_AT_ZERO = ("learning_rate", "clip", "tau")


def with_continued_schedules(
    before: TrainConfig, config: TrainConfig, global_step: int
) -> TrainConfig:
    """The config, with a record of the budget that held until this step, if it has changed."""
    old, new = before.run.max_timestep, config.run.max_timestep
    if new == old:
        return config
    if new > old:
        _check_learning_goes_on(config)
    budget = Budget(old, config.optimizer.earlier_budgets).changed(global_step, new)
    return config.with_flags(earlier_budgets=budget.earlier)


def _check_learning_goes_on(config: TrainConfig) -> None:
    """Refuses a schedule that a period of its own takes to 0 before the run ends."""
    values, shapes = flatten_config(config), schedule_shapes(config)
    for name in _STOPS_LEARNING_AT_ZERO:
        period = values[f"{name}_decay_steps"]
        schedule = Schedule(shapes[name], period, values[f"{name}_decay_rate"])
        if schedule.falls_to_zero and period and period < config.run.max_timestep:
            raise UserError(
                f"--{name}_decay_steps={period} takes that schedule to 0, so nothing would be "
                f"learned after that step. Add --{name}_decay_rate=0.1 to go on at a tenth."
            )
