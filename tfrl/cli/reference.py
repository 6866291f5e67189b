"""Generates `--help` and docs/flags.md. `python -m tfrl.cli.reference` prints that page."""

import collections
import itertools
import textwrap
from collections.abc import Iterator

from tfrl.algorithms.registry import ALGORITHMS
from tfrl.cli.flags import CommandFlags, all_commands
from tfrl.config.fields import Setting, format_value

_SYNTAX = (
    "Write flags as --name=value, and switches as --name or --noname. --flagfile=PATH reads "
    "further flags from a file, one on each line."
)


def help_text(flags: CommandFlags) -> str:
    lines = [f"{_usage(flags)}: {flags.summary}", "", *textwrap.wrap(_SYNTAX, 96)]
    for topic, settings in _by_topic(flags):
        lines += ["", f"{topic}:"]
        for each in settings:
            alias = f", --{each.alias}" if each.alias else ""
            lines.append(f"  --{each.name}{alias} (default: {_default(flags, each) or 'none'})")
            lines += textwrap.wrap(
                _meaning(each), 96, initial_indent=" " * 6, subsequent_indent=" " * 6
            )
    return "\n".join(lines)


def markdown() -> str:
    lines = [
        "# Flags",
        "",
        "`make docs` generates this page from the flags.",
        _SYNTAX.replace("--flagfile=PATH", "`--flagfile=PATH`"),
        "A [preset](training.md#presets) may change these defaults.",
        "`tfrl check` takes `--preset` and the flags of the environment, the network, the",
        "normalisers and the ensemble, and `--agent_policies`, `--central_critic` and",
        "`--self_play`.",
    ]
    for flags in (each for each in all_commands() if each.command != "check"):
        lines += ["", f"## {_usage(flags)}", "", flags.summary]
        lines += ["It also takes the flags of `tfrl train`."] * (flags.command == "tune")
        for topic, settings in _by_topic(flags):
            if flags.command == "tune" and topic != "Search":
                continue
            lines += ["", f"### {topic}", "", "| Flag | Default | Meaning |", "|---|---|---|"]
            for each in settings:
                alias = f", `--{each.alias}`" if each.alias else ""
                lines.append(
                    f"| `--{each.name}`{alias} | {_default(flags, each)} | {_meaning(each)} |"
                )
    return "\n".join(lines)


def _usage(flags: CommandFlags) -> str:
    return f"tfrl {flags.command} {flags.operands}".strip()


def _by_topic(flags: CommandFlags) -> Iterator[tuple[str, Iterator[Setting]]]:
    return itertools.groupby(flags.settings, lambda each: each.topic)


def _default(flags: CommandFlags, setting: Setting) -> str:
    by_value = collections.defaultdict(list)
    for name, algorithm in ALGORITHMS.items() if flags.command in ("train", "tune") else ():
        if (value := algorithm.defaults.get(setting.name, setting.default)) != setting.default:
            by_value[format_value(value)].append(name)
    others = (f"; {', '.join(names)}: {value}" for value, names in by_value.items())
    return format_value(setting.default) + "".join(others)


def _meaning(setting: Setting) -> str:
    return setting.description + (
        f" One of {', '.join(setting.choices)}." if setting.choices else ""
    )


if __name__ == "__main__":
    print(markdown())
