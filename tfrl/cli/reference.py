"""Describes flags. `python -m tfrl.cli.reference` prints docs/flags.md."""

import collections
import itertools

from tfrl.algorithms.registry import ALGORITHMS
from tfrl.cli.flags import CommandFlags, all_commands
from tfrl.config.fields import Setting, format_value

SYNTAX = (
    "Write flags as --name=value, and switches as --name or --noname. --flagfile=PATH reads "
    "further flags from a file, one on each line."
)


def markdown() -> str:
    lines = [
        "# Flags",
        "",
        "`make docs` generates this page from the flags.",
        SYNTAX.replace("--flagfile=PATH", "`--flagfile=PATH`"),
        "`tfrl COMMAND --help=WORD` searches them, also by their names in other toolkits.",
        "A [preset](presets.md) may change these defaults.",
        "`tfrl check` takes `--preset` and the flags of the environment, the network, the",
        "normalisers and the ensemble, and `--agent_policies`, `--central_critic` and",
        "`--self_play`.",
    ]
    for flags in (each for each in all_commands() if each.command != "check"):
        lines += ["", f"## {usage(flags)}", "", flags.summary]
        if flags.command == "tune":
            lines.append("It also takes the flags of `tfrl train`.")
        for topic, settings in itertools.groupby(flags.settings, lambda each: each.topic):
            if flags.command == "tune" and topic != "Search":
                continue
            lines += ["", f"### {topic}", "", "| Flag | Default | Meaning |", "|---|---|---|"]
            for each in settings:
                alias = f", `--{each.alias}`" if each.alias else ""
                lines.append(
                    f"| `--{each.name}`{alias} | {default_text(flags, each)} | {meaning(each)} |"
                )
    return "\n".join(lines)


def usage(flags: CommandFlags) -> str:
    return f"tfrl {flags.command} {flags.operands}".strip()


def default_text(flags: CommandFlags, setting: Setting) -> str:
    if flags.command not in ("train", "tune"):
        return format_value(setting.default)
    by_value = collections.defaultdict(list)
    for name, algorithm in ALGORITHMS.items():
        if (value := algorithm.defaults.get(setting.name, setting.default)) != setting.default:
            by_value[format_value(value)].append(name)
    others = (f"; {', '.join(names)}: {value}" for value, names in by_value.items())
    return format_value(setting.default) + "".join(others)


def meaning(setting: Setting) -> str:
    choices = f" One of {', '.join(setting.choices)}." if setting.choices else ""
    return setting.description + choices


if __name__ == "__main__":
    print(markdown())
