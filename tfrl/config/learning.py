"""The settings that all algorithms share: batches, returns, entropy and the optimiser."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, Trait, name_or_code, setting

SCHEDULES = ("constant", "linear", "exponential", "inverse_time", "stepwise")
OPTIMIZERS = ("adam", "adamw", "adamax", "nadam", "rmsprop", "sgd", "adagrad", "adadelta", "lion")


def schedule_setting(subject: str, alias: str | None = None) -> Any:
    return setting("constant", f"How {subject} decays.", choices=SCHEDULES, alias=alias)


def decay_steps_setting(alias: str | None = None) -> Any:
    return setting(
        None,
        "Steps in one period of that schedule; auto is the run, or a quarter of it for stepwise.",
        POSITIVE,
        alias=alias,
    )


def decay_rate_setting(alias: str | None = None) -> Any:
    return setting(
        None,
        "The share left after one period; auto is 0 for linear, 0.5 for stepwise, otherwise 0.1.",
        FRACTION,
        alias=alias,
    )


class ValueHead(NamedTuple):
    """How one reward's return is computed, and how much its advantage counts."""

    gamma: float
    is_episodic: bool
    coefficient: float
    """The weight of its advantage."""


@dataclass(frozen=True)
class BatchConfig:
    """Batches."""

    batch_size: int = setting(
        128,
        "Decisions in one environment's batch.",
        POSITIVE,
        traits=Trait.SIZE | Trait.SHAPES_LOOP_STATE,
    )
    big_batch_size: int | None = setting(
        None,
        "Batches in one update; auto is one for each environment that feeds it.",
        POSITIVE,
        traits=Trait.SIZE | Trait.SHAPES_LOOP_STATE,
    )
    minibatch_size: int | None = setting(
        256,
        "The most decisions in a gradient step; auto is the whole big batch. "
        "Recurrent networks take whole batches, at least one.",
        POSITIVE,
        traits=Trait.SIZE,
    )
    epoch_count: int = setting(
        4, "Passes over a big batch.", POSITIVE, traits=Trait.SIZE | Trait.ON_POLICY
    )


@dataclass(frozen=True)
class ReturnConfig:
    """Returns and advantages."""

    gamma: float = setting(0.99, "The discount for one environment step.", FRACTION)
    use_GAE: bool = setting(
        True, "Generalised advantage estimation; otherwise reward-to-go.", traits=Trait.ON_POLICY
    )
    gae_lambda: float = setting(0.95, "GAE's trace decay.", FRACTION, alias="lambd")
    n_step: int | None = setting(
        None,
        "Without GAE, bootstrap after this many decisions; auto is the batch's end, or 1 "
        "off-policy.",
        POSITIVE,
        traits=Trait.SIZE,
    )
    episode_return: bool = setting(
        False,
        "Without GAE, every step's target is its whole episode's return.",
        traits=Trait.FIXED_BY_REPLAY | Trait.SHAPES_LOOP_STATE,
    )
    normalize_advantages: bool = setting(
        True, "Standardise the advantages.", traits=Trait.ON_POLICY
    )
    advantage_scale: str = setting(
        "running",
        "Divide advantages by a running standard deviation, which keeps the weight of a rare "
        "large reward, or by each minibatch's own.",
        choices=("running", "minibatch"),
        traits=Trait.ON_POLICY | Trait.FIXED,
        needs="normalize_advantages",
    )
    runtime_advantage: bool = setting(
        False, "The baseline is the critic's value at each gradient step.", traits=Trait.ON_POLICY
    )


@dataclass(frozen=True)
class EntropyConfig:
    """Entropy bonus."""

    traits = Trait.ON_POLICY

    entropy_regularization: bool = setting(True, "Add the entropy bonus.")
    entropy_coefficient: float = setting(
        0.01, "Weight of the entropy bonus.", NOT_NEGATIVE, alias="beta"
    )
    entropy_schedule: str = schedule_setting("the entropy coefficient")
    entropy_decay_steps: int | None = decay_steps_setting()
    entropy_decay_rate: float | None = decay_rate_setting()


@dataclass(frozen=True)
class OptimizerConfig:
    """Optimiser."""

    optimizer: str = setting(
        "adam",
        f"{', '.join(OPTIMIZERS)}, or a Keras one as module:Class.",
        traits=Trait.FIXED | Trait.TRAINING_CODE,
        normalize=name_or_code,
    )
    optimizer_kwargs: dict[str, Any] = setting(
        {}, "JSON arguments for the Keras optimiser.", traits=Trait.FIXED
    )
    learning_rate: float = setting(3e-4, "The starting step size.", NOT_NEGATIVE, alias="alpha")
    weight_decay: float = setting(0.0, "Decoupled weight decay.", NOT_NEGATIVE)
    max_gradient_norm: float = setting(
        0.0,
        "Clips the joint norm of actor's and critic's gradients; 0 is off. A clip shrinks just "
        "the steps that hold a rare large reward.",
        NOT_NEGATIVE,
    )
    max_gradient_value: float = setting(0.0, "Clips each gradient entry; 0 is off.", NOT_NEGATIVE)
    encoder_frozen_steps: int = setting(
        0,
        "Environment steps for which the encoders are frozen after each period of training; "
        "0 is off.",
        NOT_NEGATIVE,
        traits=Trait.FIXED,
    )
    encoder_trainable_steps: int = setting(
        10_000, "Steps in each period of encoder training.", POSITIVE, needs="encoder_frozen_steps"
    )
    learning_rate_decay: bool | None = setting(
        None,
        "Off holds the learning rate; on makes a constant schedule linear; auto uses the schedule.",
        alias="alpha_decay",
    )
    learning_rate_schedule: str = schedule_setting("the learning rate", "alpha_annealing_function")
    learning_rate_decay_steps: int | None = decay_steps_setting("alpha_decay_steps")
    learning_rate_decay_rate: float | None = decay_rate_setting("alpha_decay_rate")
    earlier_budgets: tuple[int, ...] = setting(
        (),
        "Set by a resume that changes --max_timestep, so that schedules go on from where they are: "
        "pairs of that step and the budget until then.",
        POSITIVE,
        traits=Trait.NOT_IN_PRESETS | Trait.NOT_COMPARED,
    )

    @property
    def learning_rate_shape(self) -> str:
        """The learning rate's schedule, after --learning_rate_decay has had its say."""
        if self.learning_rate_decay is False:
            return "constant"
        is_switched_on = self.learning_rate_decay and self.learning_rate_schedule == "constant"
        return "linear" if is_switched_on else self.learning_rate_schedule
