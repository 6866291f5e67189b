"""`--help`: a command's short introduction, and the flags that a topic or a word leads to."""

import itertools
import re
import textwrap
from collections.abc import Sequence

from tfrl.cli.flags import CommandFlags
from tfrl.cli.reference import SYNTAX, default_text, meaning, usage
from tfrl.config.fields import Setting
from tfrl.config.other_names import flag_suggestion, flags_called
from tfrl.system.errors import UserError

EVERYTHING = "all"
_WIDTH = 96
_FEW_FLAGS = 20
_FIRST_FLAGS = {
    "train": "env_type env_kwargs algorithm max_timestep log_dir resume start_over seeds",
    "tune": "env_type env_kwargs algorithm max_timestep log_dir trial_count search_space",
    "test": "log_dir checkpoint episode_count greedy baselines opponent env_kwargs",
    "check": "env_type env_kwargs env_wrappers max_episode_steps demonstrations",
}
_TASKS = {
    "give the agent memory": "memory",
    "fine-tune a run or a clone": "fine-tune",
    "learn from a rule or a log": "demonstrations",
    "learn with no simulator": "simulator",
    "use more cores": "workers",
    "log to W&B or MLflow": "wandb",
}


def introduction(flags: CommandFlags) -> str:
    """All flags of a small command. For a large one, the first that one needs, and its topics."""
    lines = [f"{usage(flags)}: {flags.summary}", "", *textwrap.wrap(SYNTAX, _WIDTH)]
    if len(flags.settings) <= _FEW_FLAGS or flags.command not in _FIRST_FLAGS:
        return "\n".join([*lines, "", _by_topic(flags, flags.settings)])
    lines += ["", "To begin with:"]
    for name in (each for each in _FIRST_FLAGS[flags.command].split() if each in flags.names):
        lines += _entry(flags, flags.names[name])
    if flags.command in ("train", "tune"):
        lines += ["", "How to:", *(f"  {task:30}--help={word}" for task, word in _TASKS.items())]
    topics = "; ".join(dict.fromkeys(each.topic for each in flags.settings))
    lines += ["", "Topics:", *_indented(topics, 2), ""]
    lines += textwrap.wrap(
        "--help=WORD lists the flags that have the word in their topic, name or description, or "
        f"that other toolkits call so. --help={EVERYTHING} lists all {len(flags.settings)}.",
        _WIDTH,
    )
    return "\n".join(lines)


def search(commands: Sequence[CommandFlags], word: str) -> str:
    """The flags that the word leads to, each under the first of the commands that has it."""
    shown: list[Setting] = []
    parts = []
    for flags in commands:
        if found := [each for each in _matches(flags, word) if each not in shown]:
            parts.append(f"{usage(flags)}\n\n{_by_topic(flags, found)}")
            shown += found
    if not parts:
        hint = flag_suggestion(word, commands[0].names, "--help=")
        raise UserError(
            f"No flag mentions '{word}'.{hint} --help={EVERYTHING} lists all of a command's flags."
        )
    return "\n\n".join(parts)


def _matches(flags: CommandFlags, word: str) -> list[Setting]:
    if word == EVERYTHING:
        return list(flags.settings)
    called = flags_called(word, flags.names)
    wanted = _words(re.sub(r"(?<=\w{4})s$", "", word))  # In the singular.
    return [
        each
        for each in flags.settings
        if each.name in called
        or wanted in _words(f"{each.topic} {each.name} {each.alias or ''} {meaning(each)}")
    ]


def _words(text: str) -> str:
    """Each word after a blank, so that a search finds their starts. -ize and -ise are one."""
    return "".join(f" {each}" for each in re.findall(r"[^\W_]+", text.lower().replace("iz", "is")))


def _by_topic(flags: CommandFlags, settings: Sequence[Setting]) -> str:
    return "\n\n".join(
        "\n".join([f"{topic}:", *(line for each in group for line in _entry(flags, each))])
        for topic, group in itertools.groupby(settings, lambda each: each.topic)
    )


def _entry(flags: CommandFlags, setting: Setting) -> list[str]:
    alias = f", --{setting.alias}" if setting.alias else ""
    title = f"  --{setting.name}{alias} (default: {default_text(flags, setting) or 'none'})"
    return [title, *_indented(meaning(setting), 6)]


def _indented(text: str, depth: int) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=" " * depth, subsequent_indent=" " * depth)
