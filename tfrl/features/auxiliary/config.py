"""The flags of the auxiliary tasks."""

from dataclasses import dataclass

from tfrl.config.fields import NOT_NEGATIVE, POSITIVE, Trait, name_or_code, setting
from tfrl.system.imports import class_name, snake_case

TASK_WEIGHTS = {"value_replay": 0.5, "reward_prediction": 0.5, "pixel_control": 0.5}


@dataclass(frozen=True)
class AuxiliaryConfig:
    """Auxiliary tasks."""

    needs = "auxiliary_tasks"

    auxiliary_tasks: tuple[str, ...] = setting(
        (),
        f"Extra losses on replayed steps: {', '.join(TASK_WEIGHTS)}, or module:Class.",
        traits=Trait.FIXED | Trait.POLICY_CODE,
        normalize=name_or_code,
    )
    auxiliary_weights: tuple[float, ...] = setting(
        (), "One for each task; empty is 0.5 for a built-in task, and 1 for yours.", NOT_NEGATIVE
    )
    auxiliary_batch_size: int = setting(
        64, "Decisions that each gradient step draws for them.", POSITIVE, traits=Trait.SIZE
    )
    value_replay_huber_delta: float = setting(
        0.0,
        "The error beyond which value replay's loss is linear, so that values tend to a median; "
        "0 is off.",
        NOT_NEGATIVE,
    )

    @property
    def weights(self) -> tuple[float, ...]:
        automatic = tuple(TASK_WEIGHTS.get(each, 1.0) for each in self.auxiliary_tasks)
        return self.auxiliary_weights or automatic


def task_name(reference: str) -> str:
    """A task's name in statistics and checkpoints: my_task, from module:MyTask."""
    return snake_case(class_name(reference))
