"""absl flags, made from a config's settings.

Each command has its own `FlagValues`. absl's global one already holds a `--log_dir`, and belongs
to the user's program anyway.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from absl import flags

from tfrl.cli.flag_files import expand_flag_files
from tfrl.config.commands import (
    BrowseConfig,
    CompareConfig,
    ExportConfig,
    RecordConfig,
    TestConfig,
    TuneConfig,
)
from tfrl.config.fields import Setting, settings_of
from tfrl.config.other_names import flag_suggestion
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

OPERANDS = "operands"
_NOT_TUNE = ("resume", "seeds", "max_policy_lag", "ray_replay_actor")
"""A search resumes only as it was, picks its own seeds, and keeps each run on one machine."""
_FOR_RECORDING = (
    "env_type",
    "env_kwargs",
    "env_wrappers",
    "env_timeout",
    "max_episode_steps",
    "strict_contract",
)


class CommandFlags:
    """One command's flags, and their parser."""

    def __init__(
        self, command: str, summary: str, settings: Sequence[Setting], operands: str = ""
    ) -> None:
        """operands: what the command takes besides flags, as its usage line shows it."""
        self.operands = operands
        self.command = command
        self.summary = summary
        self.settings = settings
        self.names = {name: each for each in settings for name in (each.name, each.alias) if name}

    def _define(self) -> flags.FlagValues:
        """Defines the absl flags. Their values stay text until `Setting.parse` converts them."""
        values = flags.FlagValues()
        for setting in self.settings:
            # absl's own switches know neither 'auto' nor 'yes'.
            values[setting.name] = flags.Flag(
                flags.ArgumentParser(),
                flags.ArgumentSerializer(),
                setting.name,
                None,
                setting.description,
                boolean=setting.kind is bool,
            )
            if setting.alias:
                flags.DEFINE_alias(setting.alias, setting.name, flag_values=values)
        return values

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The flags that were given, by name, and any other arguments as `OPERANDS`."""
        values = self._define()
        try:
            _, *stray = values([self.command, *expand_flag_files(arguments, self.names)])
        except flags.UnrecognizedFlagError as error:
            name = error.flagname
            raise UserError(f"Unknown flag --{name}.{self._advice(name)}") from None
        except flags.Error as error:
            raise UserError(f"{str(error).rstrip('.')}. Write flags as --name=value.") from None
        except ValueError as error:  # absl's answer to --noname=value.
            raise UserError(f"{error}. Write a switch as --name or --noname.") from None
        if stray and not self.operands:
            raise UserError(f"Unexpected '{stray[0]}'. Write flags as --name=value.")
        given = {
            each.name: _plain(each, text)
            for each in self.settings
            if (text := values[each.name].value) is not None
        }
        if self.operands:
            given[OPERANDS] = stray
        return given

    def _advice(self, name: str) -> str:
        """What to say about a flag that this command lacks."""
        if (self.command, name) == ("tune", "seeds"):
            return " A search picks its own. See --rerun_seed_count."
        hint = flag_suggestion(name, self.names, "--")
        names = {name, name.removeprefix("no")}
        if owners := [each.command for each in all_commands() if names & each.names.keys()]:
            return f" It belongs to tfrl {owners[0]}.{hint}"
        return hint or f" tfrl {self.command} --help=WORD searches its flags."


def _plain(setting: Setting, text: str) -> Any:
    """Parses only switches and 'auto', which commands read before they build a config."""
    if setting.kind is bool:
        return setting.parse(text)
    return "auto" if setting.is_auto(text) else text


def train_flags() -> CommandFlags:
    summary = "Train an agent, or resume the run in --log_dir."
    return CommandFlags("train", summary, list(settings_of(TrainConfig).values()))


def tune_flags() -> CommandFlags:
    summary = "Search for the settings that learn best, or resume the search in --log_dir."
    of_runs = [each for name, each in settings_of(TrainConfig).items() if name not in _NOT_TUNE]
    return CommandFlags("tune", summary, [*settings_of(TuneConfig).values(), *of_runs])


def test_flags() -> CommandFlags:
    summary = "Evaluate a run's checkpoint on seeded episodes."
    return CommandFlags("test", summary, list(settings_of(TestConfig).values()))


def check_flags() -> CommandFlags:
    summary = "Show how tfrl sees an environment, and look for faults in it."
    settings = [
        each
        for each in settings_of(TrainConfig).values()
        if each.section in ("environment", "network", "normalizers", "ensemble", "offline")
        or each.name
        in ("preset", "environment_count", "agent_policies", "central_critic", "self_play")
        or each.name in ("demonstrations", "demonstration_format")
    ]
    return CommandFlags("check", summary, settings)


def record_flags() -> CommandFlags:
    summary = "Write episodes of a run's policy, or of a rule, as a Minari dataset."
    of_environment = [settings_of(TrainConfig)[name] for name in _FOR_RECORDING]
    return CommandFlags("record", summary, [*settings_of(RecordConfig).values(), *of_environment])


def browse_flags() -> CommandFlags:
    summary = "Serve a run's report, or the list of a folder's runs, by default those of logs/."
    return CommandFlags("browse", summary, list(settings_of(BrowseConfig).values()), "[FOLDER]")


def compare_flags() -> CommandFlags:
    summary = "Compare runs, grouping those that differ only in their seed."
    return CommandFlags("compare", summary, list(settings_of(CompareConfig).values()), "RUN...")


def export_flags() -> CommandFlags:
    summary = "Write a run's greedy policy as a SavedModel, or for ONNX or LiteRT."
    moved = dataclasses.replace(settings_of(TestConfig)["env_type"], topic="Export")
    return CommandFlags("export", summary, [*settings_of(ExportConfig).values(), moved])


def all_commands() -> list[CommandFlags]:
    makers = (train_flags, tune_flags, test_flags, check_flags, record_flags)
    return [make() for make in (*makers, browse_flags, compare_flags, export_flags)]
