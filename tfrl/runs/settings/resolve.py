"""Builds a new run's config from the defaults, the algorithm's, a preset and then the flags."""

import contextlib
import dataclasses
import fnmatch
import json
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from tfrl.algorithms.component import is_built_in
from tfrl.algorithms.registry import ALGORITHMS, DEFAULT_FOR_LOGS, AlgorithmChoice, load_algorithm
from tfrl.config.environment import NO_ENVIRONMENT, EnvironmentConfig
from tfrl.config.fields import (
    PRESET_FOLDER,
    Setting,
    Trait,
    build_config,
    flags_with,
    flatten_config,
    parse_values,
    settings_of,
    with_implied,
)
from tfrl.config.replay import OffPolicyConfig, ReplayConfig
from tfrl.config.run import GENERAL_PRESET, RunConfig
from tfrl.environment.opening import atari
from tfrl.runs.settings.named_code import names_a_rule
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.settings.validation import schedule_shapes, validate
from tfrl.system.errors import UserError, suggestion
from tfrl.system.files import read_text, user_path, write_text
from tfrl.system.imports import class_name
from tfrl.system.masking import MASK, is_masked, masked

_NOT_FOR_PRESETS = set(flags_with(TrainConfig, Trait.NOT_IN_PRESETS))
_EXTENDS = "extends"
_READERS = {name: name for name in ("ppo", "sac", "dqn", "td3", "iql", "td3_bc")}
_READERS["targets"] = "td3, sac, dqn or iql"
"""An algorithm's `flag_groups`, each with the built-in algorithms that read it."""
_FOR_COLLECTING = ("batch_size", "update_at_episode_end", "floating_n", "demonstration_share")
_SECTIONS_OF_THE_TASK = (
    "environment",
    "multi_agent",
    "offline",
    "checkpoints",
    "statistics",
    "recording",
)


@dataclass(frozen=True)
class Resolved:
    """A run's config, and the source of its settings."""

    config: TrainConfig
    origins: dict[str, str]
    """Where each setting that is not a default came from."""
    explicit: frozenset[str] | None = None
    """The flags that the general preset must leave alone. None if the run does not take it."""

    def with_flags(self, origin: str, values: Mapping[str, Any]) -> "Resolved":
        origins = self.origins | dict.fromkeys(values, origin)
        return Resolved(self.config.with_flags(**values), origins, self.explicit)


def resolve(given: Mapping[str, Any], inherited: dict[str, Any] | None = None) -> Resolved:
    """Builds and validates a config. `inherited`, from --initialize_from, yields only to flags.

    The general preset needs the spaces, so `with_general_preset` adds it afterwards.
    """
    flags, inherited = parse_values(TrainConfig, given), inherited or {}
    choice = flags.get("preset", RunConfig.preset)
    of_log = _defaults_for_a_log(choice, inherited | flags)
    preset = _find_preset(choice, of_log | inherited | flags)
    shared = _preset_values(preset, None)
    algorithm = (of_log | shared | inherited | flags).get("algorithm", AlgorithmChoice.algorithm)
    if preset and algorithm != shared.get("algorithm", algorithm):
        _check_suits_other_algorithms(preset, shared, algorithm)
    layers = {
        f"{class_name(algorithm)}'s defaults": algorithm_defaults(algorithm),
        "a log's defaults": of_log,
        f"preset {preset.stem if preset else ''}": shared | _preset_values(preset, algorithm),
        "the initial run": inherited,
        "flags": flags,
    }
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    layers = {origin: with_implied(TrainConfig, layer) for origin, layer in layers.items()}
    for origin, layer in layers.items():
        values |= layer
        origins |= dict.fromkeys(layer, origin)
    config = build_config(TrainConfig, values)
    if config.demonstrations.demonstrations:
        timed = config.demonstrations.for_budget(config.run.max_timestep)
        config = dataclasses.replace(config, demonstrations=timed)
    validate(config)
    settings = settings_of(TrainConfig)
    notable = {k for layer in layers.values() for k, v in layer.items() if v != settings[k].default}
    _, _, of_preset, *later = layers.values()
    explicit = frozenset(of_preset).union(*later)
    is_general = _uses_general(choice, preset, of_preset)
    origins = {k: v for k, v in origins.items() if k in notable}
    return Resolved(config, origins, explicit if is_general else None)


def _defaults_for_a_log(preset: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Empty unless the settings name a log, and no environment."""
    of_file = {} if preset == "auto" else _preset_values(_find_preset(preset, given), None)
    source = (of_file | dict(given)).get("demonstrations")
    has_environment = (of_file | dict(given)).get("env_type", NO_ENVIRONMENT) != NO_ENVIRONMENT
    if not source or has_environment or names_a_rule(source):
        return {}
    return {
        "env_type": NO_ENVIRONMENT,
        "algorithm": DEFAULT_FOR_LOGS,
        "held_out_share": 0.15,
        "best_metric": "lower_bound",
        "observation_variance_floor": 1e-30,  # The whole log's moments are known from the start.
    }


def with_general_preset(
    resolved: Resolved, settings: Mapping[str, Any], check: Callable[[TrainConfig], None]
) -> Resolved:
    """Adds settings of the general preset, unless they are given or would get the run refused.

    check: raises `UserError` for an invalid config, or one that the task or machine rules out.
    """
    if resolved.explicit is None:
        return resolved
    values = flatten_config(resolved.config)
    accepted: dict[str, Any] = {}
    for name, value in settings.items():
        if name not in resolved.explicit and value != values[name]:
            with contextlib.suppress(UserError):
                tried = resolved.config.with_flags(**accepted, **{name: value})
                check(tried)
                accepted[name] = value
    return resolved.with_flags(f"preset {GENERAL_PRESET}", accepted)


def algorithm_defaults(reference: str) -> dict[str, Any]:
    """The flag defaults that an algorithm class declares, parsed and checked."""
    kind = load_algorithm(reference)
    try:
        if not isinstance(kind.defaults, Mapping):
            raise UserError("It must be a dict of flags.")
        defaults = parse_values(TrainConfig, kind.defaults)
        for name in defaults.keys() & {*_NOT_FOR_PRESETS, "algorithm", "env_type"}:
            raise UserError(f"Only a flag can set {name}.")
    except UserError as error:
        raise UserError(f"{kind.__name__}.defaults: {error}") from None
    return defaults


def unused_flags(resolved: Resolved) -> dict[str, str]:
    """Maps each given flag that has no effect in this run to the flag that would enable it."""
    config, settings = resolved.config, settings_of(TrainConfig)
    agent, values = config.agent, flatten_config(config)
    reads_sequences = agent.network.network_has_internal_state or config.auxiliary.auxiliary_tasks

    def needed(flag: Setting) -> str | None:
        section = type(getattr(config, flag.section))
        if flag.name in agent.algorithm.defaults and not is_built_in(agent.algorithm):
            return None  # A user's algorithm may read any flag, and says so by its defaults.
        if flag.section in _READERS and flag.section not in agent.algorithm.flag_groups:
            return f"algorithm={_READERS[flag.section]}"
        if agent.is_off_policy and Trait.ON_POLICY in flag.traits:
            return "algorithm=ppo"
        is_off_policy_only = section is OffPolicyConfig or flag.name == "demonstration_share"
        if is_off_policy_only and not agent.is_off_policy:
            return "algorithm=td3, sac or dqn"
        if flag.name == "replay_sequence_length" and agent.is_off_policy and not reads_sequences:
            return "network_has_internal_state"
        if agent.is_offline and agent.is_off_policy:
            if flag.name in _FOR_COLLECTING:
                return "initialize_from"
            if section is ReplayConfig:
                return None if flag.name == "replay_sequence_length" else "initialize_from"
        if section is ReplayConfig and not agent.has_store and flag.name != "replay_mean":
            return "replay_mean"
        subject, decays, _ = flag.name.rpartition("_decay_")
        if decays and schedule_shapes(config).get(subject) == "constant":
            return f"{subject}_schedule"
        switch, _, wanted = (flag.needs or flag.name).partition("=")
        if switch != flag.name and (values[switch] != wanted if wanted else not values[switch]):
            return flag.needs
        return agent.algorithm.unused_flags(agent.settings).get(flag.name)

    given = (name for name, origin in resolved.origins.items() if origin == "flags")
    return {name: switch for name in given if (switch := needed(settings[name]))}


def write_preset(
    path: Path, given: Mapping[str, Any], comment: str = "", for_search: bool = False
) -> None:
    """Writes the settings as a preset file, with the named environment's, which it replaces.

    If they name an algorithm, those of its learning go into its table. for_search: they
    spell out their own algorithm's preset, and other algorithms are to keep the environment's.
    """
    flags = parse_values(TrainConfig, given)
    choice = flags.get("preset", RunConfig.preset)
    if "env_type" in flags or choice.lower() != "auto":
        resolved = resolve(flags)
        config, is_general = resolved.config, resolved.explicit is not None
        base = _find_preset("auto" if for_search else choice, flags)
    else:
        config, base, is_general = _resolve_for_any_environment(flags), None, False
    algorithm, values = config.choice.algorithm, flatten_config(config)
    of_base = _preset_values(base, None)
    is_named = "algorithm" in flags or "algorithm" in of_base
    shared = {k: values[k] for k in flags if not (is_named and _is_of_learning(k))}
    tables = {
        name: {k: v for k, v in _preset_values(base, name).items() if k not in shared}
        for name in (read_settings_file(base) if base else ())
        if _is_algorithm(name)
    }
    tables[algorithm] = {
        name: values[name]
        for name in (*of_base, *tables.get(algorithm, ()), *flags)
        if name not in shared
    }
    content = ({_EXTENDS: GENERAL_PRESET} if is_general else {}) | _for_toml(of_base | shared)
    content |= {name: _for_toml(table) for name, table in tables.items() if table}
    if is_masked(content):
        comment += f"# A secret is left out. Give the flag that holds {MASK} with its real value.\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, comment + tomli_w.dumps(content))


def _for_toml(settings: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, so auto is spelled out, and JSON goes in as text."""
    kept = {k: v for k, v in masked(settings).items() if k not in _NOT_FOR_PRESETS}
    as_text = {k: json.dumps(v) for k, v in kept.items() if isinstance(v, dict)}
    return kept | as_text | {k: "auto" for k, v in kept.items() if v is None}


def _is_of_learning(name: str) -> bool:
    """Whether its best value depends on the algorithm, unlike those of the task and the outputs."""
    flag = settings_of(TrainConfig)[name]
    is_of_task = flag.section in _SECTIONS_OF_THE_TASK or Trait.TASK_SPECIFIC in flag.traits
    return not (is_of_task or name in ("algorithm", "seed", "demonstrations"))


def _is_algorithm(key: str) -> bool:
    """Whether a file's key is that of an algorithm's table. A user's is file.py:Class."""
    return key in ALGORITHMS or ":" in key


def _check_suits_other_algorithms(path: Path, shared: Mapping[str, Any], algorithm: str) -> None:
    """A file that names an algorithm and has no tables holds settings that were meant for it."""
    own, of_learning = shared["algorithm"], list(filter(_is_of_learning, shared))
    has_tables = any(map(_is_algorithm, read_settings_file(path)))
    if of_learning and not has_tables and class_name(own) != class_name(algorithm):
        raise UserError(
            f"The preset {path} is for {own}, and {algorithm} would take its "
            f"{', '.join(of_learning)}. Move what is for {own} alone into a table, headed "
            f"[{own if own in ALGORITHMS else json.dumps(own)}]. If all of it suits every "
            "algorithm, delete its `algorithm`."
        )


def _resolve_for_any_environment(flags: dict[str, Any]) -> TrainConfig:
    """Accepts settings that are valid alone, or beside the default environment's preset."""
    try:
        return resolve(flags | {"preset": "none"}).config
    except UserError:
        return resolve(flags).config


def _find_preset(choice: str, settings: Mapping[str, Any]) -> Path | None:
    built_in = {path.stem: path for path in sorted(PRESET_FOLDER.glob("*.toml"))}
    if choice.lower() in ("none", GENERAL_PRESET):
        return None
    if choice.lower() == "auto":
        env_id = _id_for_presets(settings)
        matches = [
            (len(pattern), path)
            for path in built_in.values()
            for pattern in read_settings_file(path).get("environments", [])
            if fnmatch.fnmatchcase(env_id, pattern)
        ]
        return max(matches)[1] if matches else None
    path = built_in.get(choice.lower(), user_path(choice))
    if not path.is_file():
        names = [GENERAL_PRESET, *built_in]
        raise UserError(
            f"--preset={choice} is neither a file nor one of auto, none, {', '.join(names)}."
            + suggestion(choice, names)
        )
    return path


def _uses_general(choice: str, preset: Path | None, values: Mapping[str, Any]) -> bool:
    """values: what the preset sets for the run's algorithm."""
    if choice == "auto":
        return not values
    if preset is None:
        return choice == GENERAL_PRESET
    base = read_settings_file(preset).get(_EXTENDS)
    if base is not None and str(base).strip().lower() != GENERAL_PRESET:
        raise UserError(f'The preset {preset}: {_EXTENDS} can only be "{GENERAL_PRESET}".')
    return base is not None


def _id_for_presets(settings: Mapping[str, Any]) -> str:
    """The environment's id, with ALE/ before one like Pong-v4 if that game is preprocessed."""
    env_type = settings.get("env_type", EnvironmentConfig.env_type)
    is_wanted = settings.get("atari_preprocessing")
    if is_wanted is None:
        is_wanted = not settings.get("env_wrappers")
    env_id = env_type.rpartition(":")[2]
    return f"ALE/{env_id}" if is_wanted and atari.names_a_game(env_type) else env_id


def _preset_values(path: Path | None, algorithm: str | None) -> dict[str, Any]:
    """The preset's settings for one algorithm, or those for all algorithms if that is None."""
    if path is None:
        return {}
    table = read_settings_file(path)
    if algorithm is None:
        others = {"environments", _EXTENDS, *filter(_is_algorithm, table)}
        values = {k: v for k, v in table.items() if k not in others}
    else:  # A user's file may be named by any path.
        by_class = {class_name(k): v for k, v in table.items() if ":" in k and ":" in algorithm}
        values = table.get(algorithm, by_class.get(class_name(algorithm), {}))
    if not isinstance(values, dict):
        raise UserError(f"The preset {path}: '{algorithm}' must be a table, written [{algorithm}].")
    try:
        parsed = parse_values(TrainConfig, values)
    except UserError as error:
        raise UserError(f"The preset {path}: {error}") from None
    for name in parsed.keys() & _NOT_FOR_PRESETS:
        raise UserError(f"The preset {path} cannot set {name}. Give it as a flag.")
    return parsed


def read_settings_file(path: Path, kind: str = "preset") -> dict[str, Any]:
    """A TOML file of flags, with a table for each algorithm. kind: what messages call it."""
    try:
        table = tomllib.loads(read_text(path))
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"The {kind} {path} is not readable TOML: {error}") from None
    return {k.lower() if k.lower() in ALGORITHMS else k: v for k, v in table.items()}
