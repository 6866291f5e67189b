"""`--initialize_from`: a new run that starts from another's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.algorithms.registry import ALGORITHMS
from tfrl.config.fields import Trait, flags_with, flatten_config
from tfrl.runs.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.named_code import check_code_is_trusted
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError
from tfrl.system.files import user_path


def inherited_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The settings taken from the source run: the network's, and its task's if that is kept."""
    if not flags.get("initialize_from"):
        return {}
    folder = source_folder(flags["initialize_from"])
    source = read_stored(folder)
    stored = flatten_config(source.located(), Trait.MACHINE_SPECIFIC | Trait.NOT_INHERITED)
    is_same_task = "env_type" not in flags or not source.differing({"env_type": flags["env_type"]})
    names = flags_with(TrainConfig, Trait.INHERITED)
    if is_same_task:
        names += flags_with(TrainConfig, Trait.TASK_SPECIFIC)
    if _has_networks_of_its_own(flags["initialize_from"], stored["algorithm"]):
        names.append("algorithm")
    inherited = {k: v for k, v in stored.items() if k in names and k not in flags}
    check_code_is_trusted(folder, inherited, flags.get("trust_code", ()))
    return inherited


def _has_networks_of_its_own(source: str, algorithm: str) -> bool:
    """A user's algorithm is judged by its weights, so that no code runs before it is trusted."""
    if algorithm in ALGORITHMS:
        return ALGORITHMS[algorithm].network_type is not None
    return "actor/head/0" not in source_checkpoint(source).weights


def source_checkpoint(source: str) -> Checkpoint:
    """Loads the checkpoint file that `source` names, or the latest one of that run."""
    folder, path = source_folder(source), user_path(source)
    return read_checkpoint(path) if path.is_file() else Checkpoints(folder).choose("latest")


def check_weights_fit(
    variables: Mapping[str, Any], weights: dict[str, np.ndarray], source: str
) -> list[str]:
    """Raises if shapes differ. Returns the blocks that the source lacks, which stay untrained."""
    ours = {name: tuple(each.shape) for name, each in variables.items()}
    theirs = {name: each.shape for name, each in weights.items()}
    shared = ours.keys() & theirs.keys()
    needed = {k for k in ours | theirs if k.startswith(("actor", "critic")) and "/task_" not in k}
    mismatches = [
        f"{name} is {theirs.get(name, 'missing')} there and {ours.get(name, 'missing')} here"
        for name in ours | theirs
        if (name in shared or name in needed) and ours.get(name) != theirs.get(name)
    ]
    if mismatches:
        more = f"; and {len(mismatches) - 3} more" if len(mismatches) > 3 else ""
        raise UserError(
            f"--initialize_from={source} does not fit this network: "
            f"{'; '.join(mismatches[:3])}{more}. Use the same spaces and network flags."
        )
    return sorted({name.rpartition("/")[0] for name in ours.keys() - theirs.keys()})


def source_folder(source: str) -> RunFolder:
    path = user_path(source)
    folder = RunFolder(path.resolve().parent.parent if path.is_file() else path)
    if not folder.is_run():
        hint = f" Name one seed, such as {seeds[0]}" if (seeds := folder.seeds()) else ""
        raise UserError(
            f"--initialize_from={source} is neither a run's folder nor a file in its checkpoints/."
            + hint
        )
    return folder
