"""The settings of what a run writes: checkpoints, evaluations, statistics and pictures."""

from dataclasses import dataclass
from typing import Any

from tfrl.config.fields import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Bounds,
    Trait,
    name_or_code,
    setting,
)


def baselines_setting(default: tuple[()] | None) -> Any:
    return setting(
        default,
        "Policies to compare the agent with, on the same episodes: random, a rule as "
        "file.py:function, or another run's folder"
        + ("; auto is those of training." if default is None else "."),
        traits=Trait.TRAINING_CODE | Trait.TAKES_RULES,
    )


@dataclass(frozen=True)
class CheckpointConfig:
    """Checkpoints and evaluation."""

    traits = Trait.NOT_COMPARED

    save_interval_step: int | None = setting(
        None, "Steps between checkpoints; auto is a tenth of the run, at most 500,000.", POSITIVE
    )
    checkpoints_to_keep: int = setting(3, "Latest checkpoints kept beside the best.", POSITIVE)
    validation_episode_count: int = setting(
        8,
        "Episodes that validate each checkpoint; 0 keeps no best one, on a log too.",
        NOT_NEGATIVE,
        traits=Trait.SIZE | Trait.SHAPES_SCORE,
    )
    validation_env_kwargs: dict[str, Any] = setting(
        {},
        "JSON arguments that override --env_kwargs in validations, which choose the best "
        "checkpoint: the real task of a curriculum, or held-out data.",
        traits=Trait.FIXED | Trait.TASK_SPECIFIC,
    )
    test_env_kwargs: dict[str, Any] | None = setting(
        None,
        "JSON arguments that override --env_kwargs in tests; auto is --validation_env_kwargs.",
        traits=Trait.TASK_SPECIFIC,
    )
    baselines: tuple[str, ...] = baselines_setting(())
    best_metric: str = setting(
        "extrinsic_reward",
        "The validation statistic to maximise; a leading - minimises it.",
        traits=Trait.SHAPES_SCORE,
    )
    test_after_saving: bool = setting(False, "Test every checkpoint during training.")
    episode_count: int | None = setting(
        None,
        "Episodes in a test; auto is 100, or every item of a data set.",
        POSITIVE,
        traits=Trait.SIZE,
    )
    greedy: bool = setting(
        True,
        "Take the likeliest action when evaluating; otherwise sample one.",
        traits=Trait.SHAPES_SCORE,
    )
    episode_step_cap: int | None = setting(
        None,
        "Stops an evaluated episode and marks it as capped; auto is 30,000 steps where the "
        "environment has no limit.",
        POSITIVE,
        traits=Trait.SHAPES_SCORE,
    )


@dataclass(frozen=True)
class StatisticsConfig:
    """Statistics."""

    traits = Trait.NOT_COMPARED

    loggers: tuple[str, ...] = setting(
        (),
        "Further places for the statistics: mlflow, wandb, or a tfrl.Logger as file.py:Class. "
        "jsonl, tensorboard and console are always on.",
        traits=Trait.TRAINING_CODE | Trait.TAKES_CLASSES,
        normalize=name_or_code,
    )
    episode_count_for_evaluation: int = setting(
        100, "Latest training episodes in each reported mean.", POSITIVE
    )
    print_loss: bool = setting(False, "Print the losses with each report.")
    print_policy_info: bool = setting(
        False, "Print KL, clip frequency, entropy, explained variance and policy lag too."
    )


@dataclass(frozen=True)
class RecordingConfig:
    """Episodes and pictures."""

    traits = Trait.NOT_COMPARED

    show_episodes: str = setting(
        "best",
        "Which episodes are recorded. best adds each evaluation's median and worst.",
        choices=("none", "best", "random", "all"),
    )
    show_episode_probability: float = setting(
        0.01, "An episode's chance under --show_episodes=random.", FRACTION
    )
    episode_capture: str = setting(
        "auto",
        "Get frames by replaying an episode, or live as it runs; auto replays if that is exact.",
        choices=("auto", "replay", "live"),
    )
    save_episode_gif: bool = setting(True, "Draw episode.gif.")
    save_episode_screen: bool = setting(False, "Write every frame as a PNG under screens/.")
    delete_screens_after_making_gif: bool = setting(
        False, "Keep those PNGs only for episodes that got no GIF."
    )
    gif_speed: float | None = setting(
        None,
        "Seconds that a frame shows; auto follows the environment.",
        Bounds(0, 600, True),
    )
    compress_gif: bool = setting(False, "Smaller GIFs with fewer colours.")
    max_gif_frames: int = setting(
        200, "The most frames in a GIF; longer episodes are subsampled evenly.", Bounds(2, 5000)
    )
    heatmap_dimensions: tuple[int, ...] = setting(
        (),
        "Two observation dimensions for the value heatmap; empty takes those that matter most.",
        NOT_NEGATIVE,
    )
    episode_disk_budget: float = setting(
        500.0,
        "Megabytes for episodes/. Beyond it the lowest-reward episodes are deleted first.",
        POSITIVE,
    )

    @property
    def show_probability(self) -> float:
        """The probability that an episode is shown regardless of its reward."""
        return {"all": 1.0, "random": self.show_episode_probability}.get(self.show_episodes, 0.0)
