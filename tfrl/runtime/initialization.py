"""`--initialize_from`: a new run that starts from another's weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.fields import flatten_config, settings_of, user_path
from tfrl.config.named_code import check_code_is_trusted
from tfrl.config.schema import OFF_POLICY, TrainConfig
from tfrl.config.stored import is_run, read_stored, seed_folders
from tfrl.errors import UserError
from tfrl.runtime.checkpoints import Checkpoint, Checkpoints, read_checkpoint

_OF_INPUT = ("observation_keys", "image_layout", "frame_stack", "history_input", "ensemble_repeats")
_SHAPING = (
    "twin_critics",
    "objective_attention",
    "agent_groups",
    "intrinsic_reward",
    "split_values",
    "intrinsic_size",
    "training_state_size",
)
_OF_MACHINE = ("env_backend", "env_timeout", "env_restarts")


def inherited_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """What the weights depend on, and the environment unless the flags name one."""
    if not flags.get("initialize_from"):
        return {}
    folder = _source_folder(flags["initialize_from"])
    stored, settings = flatten_config(read_stored(folder).config), settings_of(TrainConfig)
    is_same_task = flags.get("env_type", stored["env_type"]) == stored["env_type"]
    sections = ("network", *["environment"] * is_same_task)
    names = {name for name, each in settings.items() if each.section in sections}
    names |= {*_OF_INPUT, *_SHAPING, "normalize_observations", "normalize_rewards"}
    names |= {"observation_clip"}
    names |= {"algorithm"} if stored["algorithm"] in OFF_POLICY else set()
    inherited = {k: v for k, v in stored.items() if k in names - {*flags, *_OF_MACHINE}}
    check_code_is_trusted(folder, inherited, flags.get("trust_code", ()))
    return inherited


def source_checkpoint(source: str) -> Checkpoint:
    folder, path = _source_folder(source), user_path(source)
    return read_checkpoint(path) if path.is_file() else Checkpoints(folder).choose("latest")


def take_weights(
    variables: Mapping[str, Any], weights: dict[str, np.ndarray], source: str
) -> list[str]:
    """Returns the blocks that the source lacks, which stay as they were initialised."""
    ours = {name: tuple(each.shape) for name, each in variables.items()}
    theirs = {name: each.shape for name, each in weights.items()}
    misfits = [
        f"{name} is {theirs.get(name, 'missing')} there and {ours.get(name, 'missing')} here"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
        and (
            (name.startswith(("actor", "critic")) and "/task_" not in name)
            or (name in ours and name in theirs)
        )
    ]
    if misfits:
        more = f"; and {len(misfits) - 3} more" * (len(misfits) > 3)
        raise UserError(
            f"--initialize_from={source} does not fit this network: "
            f"{'; '.join(misfits[:3])}{more}. Use the same spaces and network flags."
        )
    for name in ours.keys() & theirs.keys():
        variables[name].assign(weights[name])
    return sorted({name.rpartition("/")[0] for name in ours.keys() - theirs.keys()})


def _source_folder(source: str) -> Path:
    path = user_path(source)
    folder = path.resolve().parent.parent if path.is_file() else path
    if not is_run(folder):
        hint = f" Name one seed, such as {seeds[0]}" if (seeds := seed_folders(folder)) else ""
        raise UserError(
            f"--initialize_from={source} is neither a run's folder nor a file in its checkpoints/."
            + hint
        )
    return folder
