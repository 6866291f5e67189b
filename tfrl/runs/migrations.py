"""Brings what a run has stored to today's format, so that no other module knows an earlier one.

Each reader passes what it has parsed through a function here. The files themselves stay as they
are. A migration goes by what is missing, since most additions need no new format version.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.environment import TABLE
from tfrl.environment.opening import atari
from tfrl.system.errors import UserError
from tfrl.system.files import jsonable, last_json_line

FORMAT_VERSION = 2
"""The version of the format of the whole run folder."""

_FORMER_WORLDS, _WORLDS = "tfrl.environment.worlds.", "tfrl.worlds."
_FORMER_TWINS = ("classic_control", "tabular_graph", "foraging_graph")

Stored = dict[str, Any]


def check_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, but this tfrl reads up to {FORMAT_VERSION}. Upgrade it."
        )


def migrated_config(stored: Stored) -> Stored:
    """config.json."""
    stored = {"changes": [], "versions": {}, "code": {}, "working_folder": ""} | stored
    # The move has changed those files, which must not pass for an edit of the environment.
    code = {k: v for k, v in dict(stored["code"]).items() if not k.startswith(_FORMER_WORLDS)}
    return stored | {"config": migrated(dict(stored["config"])), "code": code}


def migrated(flags: Stored) -> Stored:
    """A run's flags, with the earlier behaviour written into those that they lack.

    A config.json holds every flag of its release. So a changed default needs nothing here, and a
    new flag needs the value that gives the behaviour from before it existed.
    """
    env_type = str(flags.get("env_type"))
    earlier: Stored = {
        "strict_contract": False,
        "strict_tables": False,
        "held_out_share": 0.0,
        "product_type": "float32",
        "advantage_scale": "minibatch",
        "test_env_kwargs": flags.get("validation_env_kwargs") or None,
    }
    if flags.get("replay_mean"):
        earlier |= {"replay_lookahead": 0, "replay_trace_limit": 1.0}
    if flags.get("max_episode_steps"):
        earlier["lift_step_limits"] = False
    if atari.is_short_id(env_type.rpartition(":")[2]):
        earlier["atari_preprocessing"] = False
    if env_type.endswith(TABLE):
        earlier["drop_unlabelled_rows"] = False
    if flags.get("critic_normalization") == "hyperspherical":
        earlier["unbounded_q"] = False
    if "value_replay" in flags.get("auxiliary_tasks", ()):
        earlier["value_replay_huber_delta"] = 1.0
    return earlier | _with_moved_world(flags)


def migrated_spaces(stored: Stored) -> Stored:
    """spaces.json."""
    earlier = {"reward_shape": [], "agent_count": 1, "masks_force_bits": True, "fingerprint": ""}
    return earlier | stored


def migrate_checkpoint(header: Stored, arrays: dict[str, np.ndarray], path: Path) -> None:
    """Changes, in place, the header and the arrays that were read from `path`."""
    step, progress = header["global_step"], header["progress"]
    header.setdefault("array_count", len(arrays))
    if "replay_file" not in header:  # Format 1 has it beside the checkpoint, by its step.
        name = f"replay_{step:09d}.npz"
        header["replay_file"] = name if path.with_name(name).exists() else None
    progress.setdefault("collected_step", step)
    progress.setdefault("judged_step", step)
    progress.setdefault("largest_reward", 1e-3)  # Just enough not to be refused as tiny.
    if "best_score" in progress:
        progress.setdefault("best_returns", [])
    match header.setdefault("state", {}):
        case {"dict": {"shape": {"dict": shape}}}:
            shape.setdefault("overlap", False)
            shape.setdefault("replay_lookahead", 0)
    _replace_curiosity(header["state"], arrays)


def migrated_results(line: Stored) -> Stored:
    """A line of test_statistics.log, or an episode's summary."""
    settings = dict(line["settings"]) if "settings" in line else {}
    return line | {"settings": _with_moved_world(settings)}


def migrated_search(stored: Stored) -> Stored:
    """search.json."""
    earlier = {"fingerprint": "", "chose_by_tests": True}
    return earlier | stored | {"untuned": _with_moved_world(stored["untuned"])}


def former_defaults(
    trained: Mapping[str, Any], planned: Mapping[str, Any], set_apart: Collection[str]
) -> Stored:
    """The defaults of a search from an earlier release, which search.json does not hold.

    trained: the flags of one of its trials. planned: those that this trial would get today.
    """
    return jsonable({k: v for k, v in trained.items() if k not in set_apart and v != planned[k]})


def migrated_wandb_notes(notes: Stored, metrics: Path, max_timestep: int) -> Stored:
    """wandb_run.json. Without an exit code, the run has ended well if it has reached its budget."""
    if "exit_code" in notes:
        return notes
    step = last_json_line(metrics).get("global_step", 0)
    return notes | {"exit_code": 0 if step >= max_timestep else None}


def _with_moved_world(settings: Stored) -> Stored:
    env_type = settings.get("env_type")
    if isinstance(env_type, str) and env_type.startswith(_FORMER_WORLDS):
        module, colon, name = env_type.removeprefix(_FORMER_WORLDS).partition(":")
        module = "twins" if module in _FORMER_TWINS else module
        return settings | {"env_type": f"{_WORLDS}{module}{colon}{name}"}
    return settings


def _replace_curiosity(packed: Any, arrays: dict[str, np.ndarray]) -> None:
    """Steps that wait for the replay store had a `curiosity` in place of their `priority`. It is
    all zeros unless priorities follow curiosity, and they then followed the value's error.
    """
    match packed:
        case {"record": str(), "fields": {"curiosity": {"array": name}} as fields}:
            fields["priority"] = fields.pop("curiosity")
            if not arrays[name].any():
                steps = fields["steps"]["fields"]
                target, value = (arrays[steps[each]["array"]] for each in ("target", "value"))
                arrays[name] = abs(target - value)
        case dict() | list():
            for each in packed.values() if isinstance(packed, dict) else packed:
                _replace_curiosity(each, arrays)
