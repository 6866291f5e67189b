"""absl flags, made from a config's settings.

Each command has its own `FlagValues`. absl's global one already holds a `--log_dir`, and belongs
to the user's program anyway.
"""

import re
from collections.abc import Sequence
from typing import Any

from absl import flags

from tfrl.config.commands import BrowseConfig, CompareConfig, ExportConfig
from tfrl.config.fields import Setting, settings_of
from tfrl.config.schema import TestConfig, TrainConfig
from tfrl.errors import UserError, suggestion

OPERANDS = "operands"


class CommandFlags:
    def __init__(
        self, command: str, summary: str, settings: Sequence[Setting], operands: str = ""
    ) -> None:
        """operands: what the command takes besides flags, as its usage line shows it."""
        self.operands = operands
        self.command = command
        self.summary = summary
        self.settings = settings

    def define(self) -> flags.FlagValues:
        """Values stay text here, and `Setting.parse` types them."""
        values = flags.FlagValues()
        for setting in self.settings:
            define = flags.DEFINE_boolean if setting.kind is bool else flags.DEFINE_string
            define(setting.name, None, setting.description, flag_values=values)
            if setting.alias:
                flags.DEFINE_alias(setting.alias, setting.name, flag_values=values)
        return values

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The flags that were given, by name, and any other arguments as `OPERANDS`."""
        values = self.define()
        try:
            expanded = values.read_flags_from_files(list(arguments))
            automatic = self._automatic_switches(expanded)
            _, *stray = values(
                [self.command, *(each for each in expanded if each not in automatic)]
            )
        except flags.UnrecognizedFlagError as error:
            hint = suggestion(error.flagname, values, "--")
            raise UserError(
                f"Unknown flag --{error.flagname}.{hint or ' --help lists them.'}"
            ) from None
        except flags.CantOpenFlagFileError as error:
            cause = str(error).rpartition("] ")[2]
            raise UserError(f"--flagfile cannot be read. {cause}. Check the path.") from None
        except UnicodeError:
            raise UserError("--flagfile is not UTF-8 text. Save it as UTF-8.") from None
        except flags.Error as error:
            raise UserError(_reworded(error)) from None
        if stray and not self.operands:
            raise UserError(f"Unexpected '{stray[0]}'. Write flags as --name=value.")
        given = {each.name: values[each.name].value for each in self.settings}
        given[OPERANDS] = stray if self.operands else None
        return dict.fromkeys(automatic.values()) | {k: v for k, v in given.items() if v is not None}

    def _automatic_switches(self, arguments: list[str]) -> dict[str, str]:
        """absl's switches know no 'auto'. Maps such arguments to their setting."""
        return {
            f"--{name}=auto": each.name
            for each in self.settings
            for name in (each.name, each.alias)
            if each.kind is bool and each.allows_auto and f"--{name}=auto" in arguments
        }


def _reworded(error: flags.Error) -> str:
    if switch := re.match(r"flag (\S+): .*boolean", str(error)):
        return f"{switch[1]}: it must be true or false."
    return f"{str(error).rstrip('.')}. Write flags as --name=value."


def train_flags() -> CommandFlags:
    summary = "Train an agent, or resume the run in --log_dir."
    return CommandFlags("train", summary, list(settings_of(TrainConfig).values()))


def test_flags() -> CommandFlags:
    summary = "Evaluate a run's checkpoint on seeded episodes."
    return CommandFlags("test", summary, list(settings_of(TestConfig).values()))


def check_flags() -> CommandFlags:
    summary = "Show how tfrl sees an environment, and look for faults in it."
    settings = [
        each
        for each in settings_of(TrainConfig).values()
        if each.section in ("environment", "network", "normalizers") or each.name == "preset"
    ]
    return CommandFlags("check", summary, settings)


def browse_flags() -> CommandFlags:
    summary = "Serve a run's report, or the list of a folder's runs, by default those of logs/."
    return CommandFlags("browse", summary, list(settings_of(BrowseConfig).values()), "[FOLDER]")


def compare_flags() -> CommandFlags:
    summary = "Compare runs, grouping those that differ only in their seed."
    return CommandFlags("compare", summary, list(settings_of(CompareConfig).values()), "RUN...")


def export_flags() -> CommandFlags:
    summary = "Write a run's greedy policy as a SavedModel."
    return CommandFlags("export", summary, list(settings_of(ExportConfig).values()))


def all_commands() -> list[CommandFlags]:
    makers = (train_flags, test_flags, check_flags, browse_flags, compare_flags, export_flags)
    return [make() for make in makers]
