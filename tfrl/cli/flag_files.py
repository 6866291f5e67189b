"""Replaces each `--flagfile` with the arguments in its file.

absl's own reader takes byte-order marks, quotes and comments for a part of the value. So `shlex`
splits each line, and absl parses the result.
"""

import itertools
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfrl.config.fields import BYTE_ORDER_MARK, Setting
from tfrl.system.errors import UserError
from tfrl.system.files import read_text, user_path
from tfrl.system.messages import log

_FLAGFILE = "flagfile"
_JSON = re.compile(r"""(--?\w+)[\s=]+'?(\{(?:"(?:\\.|[^"\\])*"|[^"#])*\})'?\s*(#.*)?""")
"""A flag with a JSON object, whose quotes `shlex` would remove."""
_FOLDER_AND_COMMENT = re.compile(r"""--?(log_dir|output)[\s=]+[^\s="'].*\s#(\s|$)""")
"""Any text is a valid name for these, so a comment cannot be told from an unquoted value."""

Settings = Mapping[str, Setting]
"""A command's settings, by name and by alias."""


def expand_flag_files(
    arguments: Iterable[str], settings: Settings, outer: tuple[Path, ...] = ()
) -> Iterator[str]:
    """Yields the arguments, with flag files expanded recursively.

    outer: the files being read. A nested path may be relative to the innermost.
    """
    rest = iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if argument == "--":
            yield from (argument, *rest)
        elif name not in (f"--{_FLAGFILE}", f"-{_FLAGFILE}"):
            yield argument
        elif (given := value if equals else next(rest, None)) is None:
            raise UserError("--flagfile needs a path. Write it as --flagfile=PATH.")
        elif given.strip():
            path = user_path(given.strip())
            if outer and not os.path.exists(path):
                path = outer[-1].parent / path
            if os.path.realpath(path) in map(os.path.realpath, outer):
                log.warning(f"The flag file {path} includes itself. It is read once.")
            else:
                yield from expand_flag_files(_arguments(path, settings), settings, (*outer, path))


def _arguments(path: Path, settings: Settings) -> Iterator[str]:
    try:
        text = read_text(path).replace(BYTE_ORDER_MARK, "")  # Joined files have one inside.
    except OSError as error:
        raise UserError(
            f"--flagfile cannot be read. {error.strerror}: '{path}'. Check the path."
        ) from None
    # Under an ASCII locale, a path is passed as its UTF-8 bytes, as it is in argv.
    if sys.getfilesystemencoding() == "ascii":
        text = os.fsdecode(text.encode())
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = re.sub(r"\s+\\$", "", line.strip())  # A shell script's lines end in a backslash.
        if line and not line.startswith(("#", "//")):
            try:
                yield _argument(line, settings)
            except ValueError as error:
                form = 'A line is --name=value or --name="the value".'
                raise UserError(f"{path}, line {number}: {error}. {form}") from None


def _argument(line: str, settings: Settings) -> str:
    """A line as one argument, without its quotes and its comment."""
    if as_json := _JSON.fullmatch(line):
        return f"{as_json[1]}={as_json[2]}"
    if _FOLDER_AND_COMMENT.match(line):
        raise ValueError("the # may start a comment, or be part of a name. Put the name in quotes")
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""  # Its own comments may start inside a word.
    lexer.escape = "\\" if '\\"' in line else ""
    first = next(lexer)
    setting = settings.get(first.partition("=")[0].lstrip("-"))
    is_text = setting and setting.kind in (str, tuple[str, ...]) and not setting.choices
    comment = re.compile("#+$" if is_text else "#")  # So that a name such as 'run #2' stays whole.
    others = list(itertools.takewhile(lambda word: not comment.match(word), lexer))
    if flags := [word.partition("=")[0] for word in others if word.startswith("--")]:
        raise ValueError(f"put {flags[0]} on a line of its own")
    argument = " ".join([first, *others])
    if others:
        argument = re.sub(r"^(--?\w+)[ =]+", r"\1=", argument)
    if argument.split("=", 1)[-1] not in line.replace('\\"', '"'):
        raise ValueError("put the whole value in one pair of quotes, with nothing after it")
    return argument
