"""The settings of every command but `train`. `tune` and `record` also take some of its flags."""

from dataclasses import dataclass
from typing import Any

from tfrl.config.environment import EnvironmentConfig
from tfrl.config.fields import POSITIVE, Bounds, Trait, lower_case, setting, shared
from tfrl.config.outputs import CheckpointConfig, RecordingConfig, baselines_setting
from tfrl.config.run import SEEDS, RunConfig, TestClusterConfig


@dataclass(frozen=True)
class BrowseConfig:
    """Server."""

    port: int | None = setting(
        None, "On 127.0.0.1; auto is 8008 if that is free, and 0 is any.", Bounds(0, 65535)
    )


@dataclass(frozen=True)
class CompareConfig:
    """Output."""

    output: str = setting("comparison", "The folder for the page, the figure and the tables.")
    figure_format: str = setting("png", "The figure's format.", choices=("png", "svg", "pdf"))


@dataclass(frozen=True)
class ExportConfig:
    """Export."""

    log_dir: str | None = setting(None, "The run to export; auto is the newest under logs/.")
    checkpoint: str = setting("latest", "latest, best or a step.", normalize=lower_case)
    output: str | None = setting(
        None,
        "The model's folder, where it replaces an older export; auto is export/, export_onnx/ or "
        "export_litert/ in the run's, with any --agent's name added.",
    )
    agent: str = setting("", "With several agents: the one whose policy is exported.")
    check_on: str = setting(
        "episodes",
        "Check the model on the environment's episodes, or on random observations without it.",
        choices=("episodes", "random"),
    )
    format: str = setting(
        "savedmodel", "The runtime that the model is for.", choices=("savedmodel", "onnx", "litert")
    )
    trust_code: tuple[str, ...] = shared(RunConfig, "trust_code")


@dataclass(frozen=True)
class TesterConfig:
    """Test."""

    log_dir: str | None = setting(
        None, "The run to test, or the folder of several seeds; auto is the newest under logs/."
    )
    checkpoint: str = shared(ExportConfig, "checkpoint")
    episode_count: int | None = shared(CheckpointConfig, "episode_count")
    greedy: bool = shared(CheckpointConfig, "greedy")
    episode_step_cap: int | None = shared(CheckpointConfig, "episode_step_cap")
    baselines: tuple[str, ...] | None = baselines_setting(None)
    opponent: tuple[str, ...] | None = setting(
        None,
        "With several agents, who takes the other seats: random, a rule as file.py:function, or a "
        "run's folder. none is the run's own policies, and auto its --validation_opponents.",
        traits=Trait.TAKES_RULES,
    )
    seed: int | None = setting(None, "Seeds the episodes; auto is the run's seed.", SEEDS)
    episode_seed: int | None = setting(
        None,
        "Plays and draws only the test or validation episode with this seed; auto plays a test.",
        Bounds(0, 2**63 - 1),
    )
    thread_count: int | None = setting(
        None, "Threads that share the episodes; auto is 2 if that changes no result.", POSITIVE
    )
    environment_count: int | None = setting(
        None,
        "The most environments open at once; auto is up to 16 for each thread, or as "
        "many as in training if each has a process.",
        POSITIVE,
    )
    env_type: str | None = setting(None, "The environment, if it has moved; auto is the run's.")
    env_kwargs: dict[str, Any] = setting({}, "JSON arguments that override the run's.")
    strict_contract: bool | None = setting(
        None, "Refuse an environment that would make results wrong; auto is the run's."
    )
    env_timeout: float | None = shared(EnvironmentConfig, "env_timeout", default=None)
    trust_code: tuple[str, ...] = shared(RunConfig, "trust_code")
    process_count: int | None = shared(RunConfig, "process_count")
    device: str = shared(RunConfig, "device")
    redo: bool = setting(
        False, "Overwrite an earlier test with these settings, even if its results differ."
    )


@dataclass(frozen=True)
class TestConfig:
    tester: TesterConfig
    cluster: TestClusterConfig
    recording: RecordingConfig


@dataclass(frozen=True)
class RecordConfig:
    """Recording."""

    log_dir: str | None = setting(
        None, "The run whose policy plays, in its environment; auto is the newest under logs/."
    )
    checkpoint: str = shared(ExportConfig, "checkpoint")
    greedy: bool = shared(CheckpointConfig, "greedy")
    rule: str = setting("", "random or file.py:function, which plays in place of a run's policy.")
    output: str = setting("", "A new folder for the dataset.")
    dataset_id: str = setting(
        "", "In place of --output: an id such as shop/my-rule-v0, among Minari's own datasets."
    )
    episode_count: int = setting(100, "Episodes to record.", Bounds(1, 1_000_000))
    episode_step_cap: int | None = shared(CheckpointConfig, "episode_step_cap")
    seed: int = setting(1, "Seeds the episodes. None is one that a run tests on.", SEEDS)
    trust_code: tuple[str, ...] = shared(RunConfig, "trust_code")


@dataclass(frozen=True)
class TuneConfig:
    """Search."""

    trial_count: int = setting(
        30, "Settings to try. A larger count continues a finished search.", Bounds(1, 2000)
    )
    search_space: str = setting(
        "", "A TOML file of the flags to search and their ranges; empty is the algorithm's own."
    )
    pruning: bool = setting(True, "Stop a trial that falls behind the median of the complete ones.")
    parallel_trials: int | None = setting(
        None,
        "Runs at a time; auto is one for each core. On Ray, give --worker_count.",
        Bounds(1, 256),
    )
    finalist_count: int = setting(
        3, "The best trials that are rerun on fresh seeds.", Bounds(1, 100)
    )
    rerun_seed_count: int = setting(
        3, "Fresh seeds for each finalist, and for the untuned settings.", Bounds(1, 100)
    )
