"""Replaces each `--flagfile` with the arguments in its file.

No library reads the form that docs/input.md promises. absl's own reader takes byte-order marks,
quotes and comments for a part of the value, and `shlex` alters bare JSON and backslashes.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfrl.config.fields import BYTE_ORDER_MARK, Setting
from tfrl.system.errors import UserError
from tfrl.system.files import read_text, user_path
from tfrl.system.messages import log

_FLAGFILE = "flagfile"
_FOLDERS = ("log_dir", "output")
"""Any text is a valid name for these, so a comment cannot be told from the value."""
_FLAG = re.compile(r"--?(?P<name>\w+)(?:\s*(?P<equals>=)|\s|$)\s*(?P<value>.*)")
_QUOTED = re.compile(r"""(["'])(.*?)\1\s*(#.*)?""")
_JSON = re.compile(r"""(\{(?:"(?:\\.|[^"\\])*"|[^"#])*\})\s*(#.*)?""")
_COMMENT = re.compile(r"\s+#.*")
_COMMENT_AFTER_TEXT = re.compile(r"\s+#(\s.*)?$")
"""This # needs a blank on both sides, so that names such as 'run #2' stay intact."""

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
        if name not in (f"--{_FLAGFILE}", f"-{_FLAGFILE}"):
            yield from (argument, *rest) if argument == "--" else (argument,)
        elif (given := value if equals else next(rest, None)) is None:
            raise UserError("--flagfile needs a path. Write it as --flagfile=PATH.")
        elif given.strip():
            path = user_path(given.strip())
            path = outer[-1].parent / path if outer and not os.path.exists(path) else path
            if os.path.realpath(path) in map(os.path.realpath, outer):
                log.warning(f"The flag file {path} includes itself. It is read once.")
            else:
                yield from expand_flag_files(_arguments(path, settings), settings, (*outer, path))


def _arguments(path: Path, settings: Settings) -> Iterator[str]:
    # Lines from a shell script end in a backslash.
    cleaned = (re.sub(r"\s+\\$", "", x.strip()) for x in re.split(r"\r\n?|\n", _read(path)))
    lines = ((n, x) for n, x in enumerate(cleaned, 1) if x and not x.startswith(("#", "//")))
    for number, line in lines:
        if not (flag := _FLAG.fullmatch(line)):
            yield _unquoted(quoted) if (quoted := _QUOTED.fullmatch(line)) else line
            continue
        place, name, value = f"{path}, line {number}", flag["name"], flag["value"]
        if not flag["equals"] and value[:1] in ("", "#"):
            if name != _FLAGFILE and (name not in settings or settings[name].kind is bool):
                yield f"--{name}"
                continue
            if (value := next(lines, (0, "--"))[1]).startswith("--"):  # absl takes the next line.
                raise UserError(f"{place}: --{name} has no value. Write --{name}=VALUE.")
        yield f"--{name}={_value(name, value, settings, place)}"


def _value(name: str, text: str, settings: Settings, place: str) -> str:
    if as_json := _JSON.fullmatch(text):
        return as_json[1]
    quoted, setting = _QUOTED.fullmatch(text), settings.get(name)
    if quoted:  # In "a" --b="c", the first quote and the last are no pair.
        value, unquoted = _unquoted(quoted), quoted[2].partition(quoted[1])[2]
    elif setting and not _takes_free_text(setting, text):
        value = unquoted = _COMMENT.sub("", text)
    elif any("#" in p and os.path.exists(user_path(p)) for p in (text, text.rpartition(":")[0])):
        value = unquoted = text
    elif name in _FOLDERS and _COMMENT_AFTER_TEXT.search(text):
        raise UserError(
            f"{place}: the # may start a comment, or be part of the folder's name. "
            "Put the name in quotes."
        )
    else:
        value = unquoted = _COMMENT_AFTER_TEXT.sub("", text)
    for other in re.findall(r"(?:^|\s)--(\w+)", unquoted):
        if {other, other.removeprefix("no")} & {*settings, _FLAGFILE}:
            raise UserError(f"{place}: put --{other} on a line of its own.")
    if not quoted and value.startswith(("'", '"')) and value.count(value[0]) == 1:
        raise UserError(f"{place}: the quote is not closed. Keep the value on one line.")
    return value


def _read(path: Path) -> str:
    try:
        text = read_text(path).replace(BYTE_ORDER_MARK, "")  # Joined files have one inside.
    except OSError as error:
        raise UserError(
            f"--flagfile cannot be read. {error.strerror}: '{path}'. Check the path."
        ) from None
    # Under an ASCII locale, a path is passed as its UTF-8 bytes, as it is in argv.
    return os.fsdecode(text.encode()) if sys.getfilesystemencoding() == "ascii" else text


def _unquoted(quoted: re.Match[str]) -> str:
    """A quoted value's text. Only escaped quotes are unescaped, for JSON and Windows paths."""
    return quoted[2].replace('\\"', '"') if quoted[1] == '"' else quoted[2]


def _takes_free_text(setting: Setting, text: str) -> bool:
    is_built_in = setting.name == "algorithm" and ":" not in text
    return setting.kind in (str, tuple[str, ...]) and not setting.choices and not is_built_in
