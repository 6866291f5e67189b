"""The flags of the ensemble."""

from dataclasses import dataclass

from tfrl.config.fields import NOT_NEGATIVE, Bounds, Trait, setting

BLOCKS = ("encoder", "core", "hidden")


@dataclass(frozen=True)
class EnsembleConfig:
    """Ensemble."""

    needs = "ensemble_repeats"

    ensemble_repeats: tuple[int, ...] = setting(
        (),
        "Trains a policy for each of these action repeats, such as 2,4,6. One acts at a time.",
        Bounds(1, 1000),
        traits=Trait.SHAPES_NETWORK,
    )
    ensemble_switching: str = setting(
        "snap",
        "The rule that picks which policy acts next.",
        choices=("snap", "depletion"),
        traits=Trait.TASK_SPECIFIC,
    )
    ensemble_review_interval: int = setting(
        20,
        "Decisions between applications of that rule.",
        Bounds(2, 1_000_000),
        traits=Trait.TASK_SPECIFIC,
    )
    ensemble_depletion_threshold: float = setting(
        0.0,
        "The mean reward for a decision above which falling rewards count as depletion.",
        traits=Trait.TASK_SPECIFIC,
    )
    share_with_parent: tuple[str, ...] = setting(
        (),
        "Blocks that all members of an ensemble share with the first.",
        choices=BLOCKS,
        traits=Trait.SHAPES_NETWORK,
    )
    share_with_siblings: tuple[str, ...] = setting(
        (),
        "Blocks that the members after the first share with each other.",
        choices=BLOCKS,
        traits=Trait.SHAPES_NETWORK,
    )
    ensemble_entropy_coefficients: tuple[float, ...] = setting(
        (),
        "An --entropy_coefficient for each of --ensemble_repeats.",
        NOT_NEGATIVE,
        traits=Trait.ON_POLICY,
    )
