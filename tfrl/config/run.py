"""The settings of a run as a whole, and of the machines that it runs on."""

import re
from dataclasses import dataclass

from tfrl.config.fields import (
    NOT_NEGATIVE,
    POSITIVE,
    PRESET_FOLDER,
    Bounds,
    Trait,
    lower_case,
    setting,
)

SEEDS = Bounds(0, 2**31 - 1)
GENERAL_PRESET = "general"


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|gpu(:\d+)?", lower_case(text)):
        raise ValueError("give auto, cpu, gpu or gpu:N.")
    return lower_case(text)


def _ray_address(text: str) -> str:
    if not re.fullmatch(r"|local|auto|[^/\s]+:\d{1,5}", lower_case(text)):
        raise ValueError("give local, auto, or a head node's host:port.")
    return lower_case(text)


def _preset_name(text: str) -> str:
    """Lower-cases a built-in preset's name. A path keeps its case."""
    names = ("auto", "none", GENERAL_PRESET, *(path.stem for path in PRESET_FOLDER.glob("*.toml")))
    return lower_case(text) if lower_case(text) in names else text


@dataclass(frozen=True)
class RunConfig:
    """Run."""

    log_dir: str | None = setting(
        None,
        "The run's folder; auto makes a new one under logs/. An existing run is resumed.",
        traits=Trait.NOT_STORED | Trait.NOT_IN_PRESETS,
    )
    resume: bool = setting(
        False,
        "Resume even though flags differ from the stored settings, or the environment has changed.",
        traits=Trait.NOT_STORED | Trait.NOT_IN_PRESETS,
    )
    start_over: bool = setting(
        False,
        "Begin a new run in --log_dir. The one that is there moves to a folder beside it.",
        traits=Trait.NOT_STORED | Trait.NOT_IN_PRESETS,
    )
    initialize_from: str = setting(
        "",
        "A run, or one of its checkpoint files, whose weights this new run starts from.",
        traits=Trait.FIXED | Trait.NOT_IN_PRESETS,
    )
    trust_code: tuple[str, ...] = setting(
        (),
        "Files or folders from which a stored run may import code, besides the current folder and "
        "Python's import path.",
        traits=Trait.NOT_STORED | Trait.NOT_IN_PRESETS,
    )
    preset: str = setting(
        "auto",
        "Tuned settings: general (by the spaces and the budget), a preset's name, a TOML file or "
        "none. auto is the environment's own preset, or else general.",
        traits=Trait.FIXED | Trait.NOT_IN_PRESETS | Trait.NOT_COMPARED,
        normalize=_preset_name,
    )
    asynchronous: bool = setting(
        False,
        "Threads learn independently, without waiting for each other.",
        traits=Trait.SHAPES_LOOP_STATE,
    )
    max_timestep: int = setting(
        1_000_000,
        "Environment steps of the whole run, repeats included, or gradient steps if it takes none. "
        "The last update is completed.",
        POSITIVE,
    )
    seed: int = setting(
        1,
        "Seeds networks, actions and environments.",
        SEEDS,
        traits=Trait.SHAPES_LOOP_STATE | Trait.SHAPES_SCORE | Trait.NOT_COMPARED,
    )
    seeds: tuple[int, ...] = setting(
        (),
        "Trains these seeds side by side, each in a subfolder of --log_dir.",
        SEEDS,
        traits=Trait.NOT_STORED | Trait.NOT_IN_PRESETS,
    )
    thread_count: int = setting(
        1, "Threads that share the environments.", POSITIVE, traits=Trait.SIZE
    )
    process_count: int | None = setting(
        None,
        "Processes that step Python environments; 0 is none, and auto is one for each core if "
        "that pays. It changes no result.",
        NOT_NEGATIVE,
        traits=Trait.MACHINE_SPECIFIC | Trait.NOT_COMPARED | Trait.SIZE,
    )
    overlap: bool = setting(
        False,
        "Collect the next rollouts during the update, with weights that are one update old.",
        traits=Trait.SHAPES_LOOP_STATE,
    )
    environment_count: int = setting(
        8, "Environments in all.", POSITIVE, traits=Trait.SIZE | Trait.SHAPES_LOOP_STATE
    )
    device: str = setting(
        "auto",
        "cpu, gpu or gpu:N; auto takes a GPU, if any, for large networks.",
        normalize=_device,
    )
    compilation: str = setting(
        "auto",
        "How TensorFlow runs the agent; auto is XLA, but on a CPU plain graphs for convolutions "
        "or many policies. Eager is for debugging.",
        choices=("auto", "xla", "graph", "eager"),
    )
    product_type: str = setting(
        "auto",
        "What the learner multiplies in, in layers of 256 units or more, under XLA on a CPU; auto "
        "is bfloat16 if the processor has it. Weights and acting keep --parameters_type.",
        choices=("auto", "float32", "bfloat16"),
    )


@dataclass(frozen=True)
class TestClusterConfig:
    """Ray."""

    needs = "ray_address"

    ray_address: str = setting(
        "",
        "Runs workers on Ray in place of threads: local, auto, or a head node's host:port.",
        traits=Trait.MACHINE_SPECIFIC | Trait.NOT_IN_PRESETS,
        normalize=_ray_address,
    )
    worker_count: int = setting(2, "Ray actors that share the environments.", POSITIVE)
    ray_files: tuple[str, ...] = setting(
        (),
        "Files or folders that the workers need, besides your code and files in --env_kwargs.",
        traits=Trait.MACHINE_SPECIFIC | Trait.NOT_COMPARED,
    )


@dataclass(frozen=True)
class ClusterConfig(TestClusterConfig):
    """Ray."""

    max_policy_lag: int = setting(
        4, "The most updates that an asynchronous worker's rollout may lag behind.", NOT_NEGATIVE
    )
    ray_replay_actor: bool = setting(False, "Keep the replay store in an actor of its own.")

    @property
    def names_a_host(self) -> bool:
        return ":" in self.ray_address


def split_evenly(indices: range, parts: int) -> list[range]:
    """Splits the indices into consecutive ranges of nearly equal length."""
    return [
        indices[len(indices) * part // parts : len(indices) * (part + 1) // parts]
        for part in range(parts)
    ]
