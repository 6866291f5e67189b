"""Reads a search space from TOML: tfrl's own, or the user's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.algorithms.registry import ALGORITHMS
from tfrl.config.fields import PRESET_FOLDER, Setting, Trait, format_value, settings_of
from tfrl.config.other_names import flag_suggestion
from tfrl.environment.spec import EnvironmentSpec
from tfrl.runs.search_file import SearchSpace
from tfrl.runs.settings.resolve import read_settings_file, resolve, unused_flags
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError
from tfrl.system.files import jsonable

DEFAULT_SPACES = PRESET_FOLDER.parent / "search_spaces.toml"
_RANGE_KEYS = ("low", "high", "log")
_EXAMPLES = "Write choices as [32, 64], and a range as { low = 1e-4, high = 1e-2, log = true }."
_DEFINE_THE_TASK = ("env_type", "env_kwargs", "max_episode_steps", "validation_opponents")
"""Searching them would only find the easiest."""
_SHARED_BY_TRIALS = ("algorithm", "max_timestep", "drop_unlabelled_rows", *_DEFINE_THE_TASK)
_MOST_BYTES = 1 << 20


def read_space(path: Path, algorithm: str) -> SearchSpace:
    """The flags at the file's top, and those in the algorithm's table."""
    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise UserError(f"The search space {path} is over {_MOST_BYTES >> 20} MB.")
    table = read_settings_file(path, "search space")
    try:
        own = table.get(algorithm, {})
        if not isinstance(own, dict):
            raise UserError(f"'{algorithm}' must be a table, written [{algorithm}].")
        space: SearchSpace = {}
        for name, entry in ({k: v for k, v in table.items() if k not in ALGORITHMS} | own).items():
            flag = _searchable(name)
            space[flag.name] = (
                _range(flag, entry) if isinstance(entry, dict) else _choices(flag, entry)
            )
    except UserError as error:
        raise UserError(f"The search space {path}: {error}") from None
    if not space:
        raise UserError(f"The search space {path} names no flag for {algorithm}. {_EXAMPLES}")
    return space


def default_space(untuned: Mapping[str, Any], algorithm: str, spec: EnvironmentSpec) -> SearchSpace:
    """tfrl's own space, without the flags that this run would ignore or refuse."""
    space = read_space(DEFAULT_SPACES, algorithm)
    if not spec.actions.number_count or untuned.get("initialize_from"):
        space.pop("initial_log_std", None)
    return {name: entry for name, entry in space.items() if not objection(untuned, name, entry)}


def objection(untuned: Mapping[str, Any], name: str, entry: Any) -> str:
    """Why some of a flag's values do not suit the untuned settings; empty if all do."""
    for value in entry if isinstance(entry, list) else (entry["low"], entry["high"]):
        try:
            switch = unused_flags(resolve({**untuned, name: value})).get(name)
        except UserError as error:
            return f"--{name}={format_value(value)} is refused: {error}"
        if switch:
            return f"--{name} does nothing without --{switch}."
    return ""


def describe_entry(entry: Any) -> str:
    if isinstance(entry, list):
        return " | ".join(map(format_value, entry))
    scale = ", on a log scale" if entry["log"] else ""
    return f"{entry['low']:g} to {entry['high']:g}{scale}"


def _searchable(name: str) -> Setting:
    flags = settings_of(TrainConfig).values()
    by_name = {n.lower(): each for each in flags for n in (each.name, each.alias) if n}
    if not (flag := by_name.get(name.strip().removeprefix("--").lower())):
        hint = flag_suggestion(name, [*by_name, *ALGORITHMS])
        raise UserError(f"Unknown setting '{name}'.{hint}")
    is_not_learning = flag.traits & (Trait.NOT_COMPARED | Trait.NOT_IN_PRESETS)
    if is_not_learning or flag.section == "cluster" or flag.name in _SHARED_BY_TRIALS:
        raise UserError(f"{flag.name} cannot be searched. Give it as a flag.")
    return flag


def _choices(flag: Setting, entry: Any) -> list[Any]:
    if not isinstance(entry, list) or not entry:
        raise UserError(f"{flag.name} needs choices or a range. {_EXAMPLES}")
    values = {repr(value): value for value in map(flag.parse, entry)}
    return jsonable(list(values.values()))


def _range(flag: Setting, entry: dict[str, Any]) -> dict[str, Any]:
    given = {key.lower(): value for key, value in entry.items()}
    if given.keys() - set(_RANGE_KEYS) or not given.keys() >= {"low", "high"}:
        raise UserError(
            f"The range of {flag.name} has {', '.join(given) or 'nothing'}. {_EXAMPLES}"
        )
    low, high, log = flag.parse(given["low"]), flag.parse(given["high"]), given.get("log", False)
    if type(low) not in (int, float) or type(high) is not type(low):
        raise UserError(f"{flag.name} takes no range of single numbers. List its choices.")
    if not isinstance(log, bool):
        raise UserError(f"The log of {flag.name} must be true or false, without quotes.")
    if low >= high:
        raise UserError(f"The low of {flag.name} must be below its high.")
    if log and low <= 0:
        raise UserError(f"With log = true, the low of {flag.name} must be above 0.")
    return {"low": low, "high": high, "log": log}
