"""Atari: which ids get the standard preprocessing, and that preprocessing on each back end."""

import functools
import importlib.util
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.opening import extras

_FRAME_SKIP, _MAX_NO_OPS = 4, 30


def is_short_id(env_id: str) -> bool:
    """Whether the id is like Pong-v4: a game's name, with nothing else that says Atari."""
    named = re.fullmatch(r"([A-Z]\w*)-v[04]", env_id)
    return named is not None and named[1].lower() in _games()


def names_a_game(env_type: str) -> bool:
    """Whether --env_type is a short id of ale_py's, and not a user's environment of that name."""
    location, _, name = env_type.rpartition(":")
    is_taken = name in gym.registry and not _is_emulated(gym.registry[name])
    return location.partition(".")[0] in ("", "ale_py") and not is_taken and is_short_id(name)


def is_preprocessed(source: EnvSpec, config: EnvironmentConfig) -> bool:
    """Whether this registry entry is an Atari game that gets the standard preprocessing."""
    arguments = source.kwargs | config.env_kwargs
    if arguments.get("obs_type") == "ram" or arguments.get("sound_obs"):
        return False
    if config.atari_preprocessing is not None:
        return config.atari_preprocessing and _is_emulated(source)
    if extras.family_of(source.id) is extras.ATARI:
        return True
    # Wrappers around a short id are the user's own preprocessing, and expect the raw screen.
    return _is_emulated(source) and is_short_id(source.id) and not config.env_wrappers


def make_preprocessed(
    source: EnvSpec, config: EnvironmentConfig, arguments: dict[str, Any]
) -> gym.Env:
    """The game with no-op starts, frame skip, max-pooling and 84x84 grey images."""
    extras.import_family(source.id, extras.ATARI)
    env = gym.make(source, disable_env_checker=True, **arguments | {"frameskip": 1})
    # The wrapper waits with action 0, which in Backgammon, for one, is a move.
    can_wait = isinstance(env.action_space, gym.spaces.Discrete)
    can_wait = can_wait and env.get_wrapper_attr("get_action_meanings")()[0] == "NOOP"
    return gym.wrappers.AtariPreprocessing(env, _MAX_NO_OPS if can_wait else 0, _frame_skip(config))


def describe_preprocessing(config: EnvironmentConfig) -> dict[str, Any] | None:
    """What an export's caller must do to a game's screens, if the run did. It needs no emulator."""
    name, arguments = config.env_type.rpartition(":")[2], config.env_kwargs
    is_usual = extras.family_of(name) is extras.ATARI
    is_short = config.atari_preprocessing or not config.env_wrappers
    is_game = is_usual or (is_short and names_a_game(config.env_type))
    is_raw = "-ram" in name or arguments.get("obs_type") == "ram" or arguments.get("sound_obs")
    if not is_game or is_raw or config.atari_preprocessing is False:
        return None
    return {
        "make_with": arguments | {"frameskip": 1},
        "wrapper": "gymnasium.wrappers.AtariPreprocessing",
        "noop_max": _MAX_NO_OPS,
        "frame_skip": _frame_skip(config),
        "screen_size": 84,
        "steps": [
            "After a reset, take 1 to noop_max no-op actions, if the game has a no-op.",
            "Hold each action for frame_skip frames of the emulator.",
            "Take the pixelwise maximum of the last two of those, as ALE's grey screens.",
            "Resize to screen_size x screen_size with OpenCV's INTER_AREA, and keep uint8.",
        ],
    }


def envpool_task(
    source: EnvSpec, config: EnvironmentConfig, action_names: tuple[str, ...], limit: int | None
) -> tuple[str, dict[str, Any]]:
    """EnvPool's id and arguments for the same game that `make_preprocessed` builds."""
    given = {k: v for k, v in (source.kwargs | config.env_kwargs).items() if v is not None}
    task = "".join(map(str.capitalize, given.pop("game").split("_"))) + "-v5"
    for name in ("frameskip", "obs_type", "render_mode", "max_episode_steps"):
        given.pop(name, None)
    frames = given.pop("max_num_frames_per_episode", 0)
    limits = [each for each in (limit, -(-frames // _frame_skip(config))) if each]
    preprocessing = {
        "frame_skip": _frame_skip(config),
        "stack_num": config.frame_stack,
        "max_episode_steps": min(limits, default=10**8),  # It multiplies this, within 32 bits.
        "use_fire_reset": False,
        "noop_max": _MAX_NO_OPS if action_names[:1] == ("NOOP",) else 1,  # Its least.
    }
    return task, given | preprocessing


def _frame_skip(config: EnvironmentConfig) -> int:
    return config.env_kwargs.get("frameskip", _FRAME_SKIP)


def _is_emulated(source: EnvSpec) -> bool:
    return str(source.entry_point).startswith("ale_py")


@functools.cache
def _games() -> frozenset[str]:
    """The installed games. Importing ale_py instead would overwrite a user's id such as Pong-v0."""
    package = importlib.util.find_spec("ale_py")
    roms = Path(package.origin).parent.glob("roms/*.bin") if package and package.origin else ()
    return frozenset(rom.stem.replace("_", "") for rom in roms)
