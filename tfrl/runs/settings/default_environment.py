"""Refuses the built-in maze where the settings show that another environment was meant."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfrl.config.environment import MAZE
from tfrl.config.fields import PRESET_FOLDER, format_value
from tfrl.config.run import RunConfig
from tfrl.runs.settings.resolve import read_settings_file
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError
from tfrl.system.files import user_path

_OF_OTHER_ENVIRONMENTS = ("env_wrappers", "atari_preprocessing", "terminal_on_life_loss")


def check_environment_is_named(flags: Mapping[str, Any], config: TrainConfig) -> None:
    """For a new run, search or check. flags: those that the user gave, parsed."""
    if "env_type" in flags or config.run.initialize_from or config.environment.env_type != MAZE:
        return
    preset = _preset_file(flags.get("preset", RunConfig.preset))
    if "env_type" in preset:
        return
    meant = [each for each in preset.get("environments", ()) if each != MAZE]
    for name, value in _signs_of_another(flags, meant):
        example = f", such as {meant[0]}" if meant else ""
        raise UserError(
            f"--{name}={format_value(value)} needs its environment, and none is named. "
            f"Add --env_type{example}. For the built-in maze, add --env_type={MAZE}."
        )


def _preset_file(choice: str) -> dict[str, Any]:
    paths = PRESET_FOLDER / f"{choice.lower()}.toml", user_path(choice)
    return next((read_settings_file(each) for each in paths if each.is_file()), {})


def _signs_of_another(flags: Mapping[str, Any], of_preset: list[str]) -> Iterator[tuple[str, Any]]:
    if of_preset:
        yield "preset", flags["preset"]
    if (source := flags.get("demonstrations")) and source.lower() != "random":
        yield "demonstrations", source
    # A run that serves as a baseline is held to the environment's spaces. A rule cannot be.
    yield from (("baselines", each) for each in flags.get("baselines", ()) if ":" in each)
    yield from ((name, flags[name]) for name in _OF_OTHER_ENVIRONMENTS if flags.get(name))
