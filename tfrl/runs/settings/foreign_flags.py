"""Advice from code that training shares with other commands, which lack most of its flags."""

import re
from collections.abc import Collection

from tfrl.config.fields import settings_of
from tfrl.runs.settings.schema import TrainConfig


def flags_named(message: str) -> list[str]:
    """The flags that a message names, with any 'no' before a switch."""
    return list(dict.fromkeys(re.findall(r"(?<![\w-])--([A-Za-z]\w*)", message)))


def note_on_foreign_flags(message: str, user: str, own: Collection[str]) -> str:
    """A sentence that says where the flags belong that the message names and `user` lacks."""
    advice = re.sub(r"\b(has|had) --\w+", "", message)  # That describes a run.
    training = settings_of(TrainConfig)
    foreign = [
        f"--{each}"
        for each in flags_named(advice)
        if (name := each if each in training else each.removeprefix("no")) in training
        and name not in own
    ]
    if not foreign:
        return ""
    return f" {user} takes no {' or '.join(foreign)}; that is a setting for training."
