"""Replaces each `--flagfile` with the arguments in its file.

absl's own reader takes byte-order marks, quotes and comments for a part of the value. So these are
taken off first, the quotes by `shlex`, and absl parses the result.
"""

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
_FLAG_AND_VALUE = re.compile(r"--?(\w+)(?:\s*=\s*|\s+(?=[^\s#]))(.*)")
_QUOTES = ("'", '"')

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
    if not (flag := _FLAG_AND_VALUE.fullmatch(line)):  # A switch, an operand, or a value alone.
        return _unquoted(line) if line.startswith(("-", *_QUOTES)) else line
    name, value = flag.groups()
    if value.startswith(_QUOTES):
        return f"--{name}={_unquoted(value)}"
    value = _without_comment(value, settings.get(name))
    for other in re.findall(r"\s--(\w+)", value):
        if {other, other.removeprefix("no")} & {*settings, _FLAGFILE}:
            raise ValueError(f"put --{other} on a line of its own")
    return f"--{name}={value}"


def _unquoted(text: str) -> str:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.escape = "\\" if '\\"' in text else ""
    word, *others = lexer
    if others and others[0].startswith("--"):
        raise ValueError(f"put {others[0].partition('=')[0]} on a line of its own")
    if others or word not in text.replace('\\"', '"'):
        raise ValueError("put the whole value in one pair of quotes, with nothing after it")
    return word


def _without_comment(value: str, setting: Setting | None) -> str:
    if setting and (setting.choices or setting.kind not in (str, tuple[str, ...])):
        return re.sub(r"\s+#.*", "", value)
    text = re.sub(r"\s+#(\s.*)?$", "", value)  # A name such as 'run #2' stays whole.
    paths = user_path(value), user_path(value.rpartition(".py:")[0] + ".py")
    if text == value or any(map(os.path.exists, paths)):
        return value
    if setting and setting.name in ("log_dir", "output"):  # Any text is a valid name for these.
        raise ValueError("the # may start a comment, or be part of a name. Put the name in quotes")
    return text
