"""Layers a new run's settings: defaults, the algorithm's, a preset's, then the flags."""

import fnmatch
import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from tfrl.config.fields import (
    PRESET_FOLDER,
    build_config,
    flatten_config,
    parse_values,
    settings_of,
    user_path,
)
from tfrl.config.schema import EnvironmentConfig, RunConfig, TrainConfig
from tfrl.config.validation import validate
from tfrl.errors import UserError, suggestion
from tfrl.files import write_text

_NOT_FOR_PRESETS = {
    "log_dir",
    "resume",
    "seeds",
    "preset",
    "initialize_from",
    "trust_code",
    "ray_address",
}

_ONE_GRADIENT = {
    "policy_loss": "vanilla",
    "batch_size": 10,
    "epoch_count": 1,
    "minibatch_size": None,
    "normalize_advantages": False,
    "optimizer": "rmsprop",
    "learning_rate": 7e-4,
}
_DDPG = {
    "max_timestep": 100_000,
    "environment_count": 1,
    "batch_size": 32,
    "use_GAE": False,
    "activation": "relu",
    "learning_rate": 1e-3,
    "max_gradient_norm": 0.0,
    "normalize_rewards": False,
    "replay_start": 1000,
    "replay_buffer_size": 1_000_000,
    "replay_new_priority": "largest",
}
_TD3 = {"twin_critics": True, "policy_delay": 2, "target_update_interval": 2, "target_noise": 0.2}
_ONLY_ON_POLICY = (
    *("epoch_count", "normalize_advantages", "runtime_advantage", "policy_loss", "clip_range"),
    *("value_loss", "value_clip_range", "value_coefficient", "entropy_regularization", "use_GAE"),
    *("entropy_coefficient", "clip_schedule", "entropy_schedule", "initial_log_std", "replay_mean"),
    *("separate_actor_from_critic", "replay_sequence_length", "train_critic_when_replaying"),
    *("replay_cleaning", "constraining_replay"),
)
_SWITCHES = {
    "hindsight_probability": "hindsight",
    "target_noise_clip": "target_noise",
    "encoder_trainable_steps": "encoder_frozen_steps",
}
_OFF_POLICY_CHOICES = {
    "gae_lambda": ("credit", "lambda"),
    "action_noise_reversion": ("action_noise", "ornstein_uhlenbeck"),
}
ALGORITHM_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {},
    "a2c": _ONE_GRADIENT,
    "a3c": _ONE_GRADIENT | {"thread_count": 2, "environment_count": 16},
    "ddpg": _DDPG,
    "td3": _DDPG | _TD3,
}


@dataclass(frozen=True)
class Resolved:
    config: TrainConfig
    origins: dict[str, str]
    """Where each setting that is not a default came from."""


def resolve(given: Mapping[str, Any], inherited: dict[str, Any] | None = None) -> Resolved:
    """inherited: from the run that this one is initialised from. Only the flags win over it."""
    flags, inherited = parse_values(TrainConfig, given), inherited or {}
    env_type = (inherited | flags).get("env_type", EnvironmentConfig.env_type)
    preset = _find_preset(flags.get("preset", RunConfig.preset), env_type)
    shared = _preset_values(preset, None)
    algorithm = (shared | inherited | flags).get("algorithm", RunConfig.algorithm)
    layers = {
        f"{algorithm}'s defaults": ALGORITHM_DEFAULTS[algorithm],
        f"preset {preset.stem if preset else ''}": shared | _preset_values(preset, algorithm),
        "the initial run": inherited,
        "flags": flags,
    }
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for origin, layer in layers.items():
        values |= layer
        origins |= dict.fromkeys(layer, origin)
    config = build_config(TrainConfig, values)
    validate(config)
    settings = settings_of(TrainConfig)
    notable = {k for layer in layers.values() for k, v in layer.items() if v != settings[k].default}
    return Resolved(config, {k: v for k, v in origins.items() if k in notable})


def idle_flags(resolved: Resolved) -> dict[str, str]:
    """The given flags of features that are off, each with the flag that would switch it on."""
    switches = {
        "novelty": "intrinsic_reward",
        "auxiliary": "auxiliary_tasks",
        "cluster": "ray_address",
    }
    switches |= {} if resolved.config.has_store else {"replay": "replay_mean"}
    settings, values = settings_of(TrainConfig), flatten_config(resolved.config)
    needs = {
        name: "ensemble_repeats" if "ensemble" in name else switches.get(settings[name].section)
        for name in resolved.origins
    }
    idle = {
        k: switch for k, switch in needs.items() if switch and switch != k and not values[switch]
    }
    idle |= {k: switch for k, switch in _SWITCHES.items() if k in needs and not values[switch]}
    if resolved.config.is_off_policy:
        idle |= {name: "algorithm=ppo" for name in needs if name in _ONLY_ON_POLICY}
        for name, (switch, choice) in _OFF_POLICY_CHOICES.items():
            if name in needs and values[switch] != choice:
                idle[name] = f"{switch}={choice}"
    else:
        idle |= {name: "algorithm=td3" for name in needs if settings[name].section == "off_policy"}
    return {name: switch for name, switch in idle.items() if resolved.origins[name] == "flags"}


def write_preset(path: Path, given: Mapping[str, Any]) -> None:
    """Naming a preset replaces the automatic one, so the file takes in what that would add."""
    flags = parse_values(TrainConfig, given)
    config = resolve(flags).config
    preset = _find_preset(config.run.preset, config.environment.env_type)
    names = {*flags, *_preset_values(preset, None), *_preset_values(preset, config.run.algorithm)}
    kept = {
        name: "auto" if value is None else json.dumps(value) if isinstance(value, dict) else value
        for name, value in flatten_config(config).items()
        if name in names - _NOT_FOR_PRESETS
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, tomli_w.dumps(kept))


def _find_preset(choice: str, env_type: str) -> Path | None:
    built_in = {path.stem: path for path in sorted(PRESET_FOLDER.glob("*.toml"))}
    if choice.lower() == "none":
        return None
    if choice.lower() == "auto":
        env_id = env_type.rpartition(":")[2]
        matches = [
            (len(pattern), path)
            for path in built_in.values()
            for pattern in _read(path).get("environments", [])
            if fnmatch.fnmatchcase(env_id, pattern)
        ]
        return max(matches)[1] if matches else None
    path = built_in.get(choice.lower(), user_path(choice))
    if not path.is_file():
        raise UserError(
            f"--preset={choice} is neither a file nor one of auto, none, {', '.join(built_in)}."
            + suggestion(choice, built_in)
        )
    return path


def _preset_values(path: Path | None, algorithm: str | None) -> dict[str, Any]:
    """The preset's table for this algorithm, or for None its settings for all algorithms."""
    if path is None:
        return {}
    table = _read(path)
    if algorithm is None:
        values = {k: v for k, v in table.items() if k not in ("environments", *ALGORITHM_DEFAULTS)}
    else:
        values = table.get(algorithm, {})
    if not isinstance(values, dict):
        raise UserError(f"The preset {path}: '{algorithm}' must be a table, written [{algorithm}].")
    try:
        parsed = parse_values(TrainConfig, values)
    except UserError as error:
        raise UserError(f"The preset {path}: {error}") from None
    for name in parsed.keys() & _NOT_FOR_PRESETS:
        raise UserError(f"The preset {path} cannot set {name}. Give it as a flag.")
    return parsed


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"The preset {path} is not readable UTF-8 TOML: {error}") from None
    return {k.lower() if k.lower() in ALGORITHM_DEFAULTS else k: v for k, v in table.items()}
