"""Replaces each `--flagfile` with the arguments in its file.

absl's reader depends on the locale, and knows no byte-order marks, quotes or indented comments.
"""

import codecs
import contextlib
import json
import locale
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfrl.config.fields import BYTE_ORDER_MARK, Setting, user_path
from tfrl.errors import UserError
from tfrl.notices import log

_FLAGFILE = "flagfile"
_FOLDERS = ("log_dir", "output")
"""Any text is a valid name for these, so a remark cannot be told from the value."""
_FLAG = re.compile(r"--?(?P<name>\w+)(?:\s*(?P<equals>=)|\s|$)\s*(?P<value>.*)")
_QUOTED = re.compile(r"""(["'])(.*?)\1\s*(#.*)?""")
_COMMENT = re.compile(r"\s+#.*")
_COMMENT_AFTER_TEXT = re.compile(r"\s+#(\s.*)?$")
"""It needs a blank on both sides, which spares names such as 'run #2'."""


class FlagFiles:
    def __init__(self, settings: Sequence[Setting]) -> None:
        self._settings = {n: each for each in settings for n in (each.name, each.alias) if n}
        self._reading: list[Path] = []
        """The files being read, outermost first."""

    def expand(self, arguments: Iterable[str]) -> Iterator[str]:
        rest = iter(arguments)
        for argument in rest:
            name, equals, path = argument.partition("=")
            if name not in (f"--{_FLAGFILE}", f"-{_FLAGFILE}"):
                yield argument
                if argument == "--":
                    yield from rest
            elif (given := path if equals else next(rest, None)) is None:
                raise UserError("--flagfile needs a path. Write it as --flagfile=PATH.")
            elif given.strip():
                yield from self._read(self._locate(given.strip()))

    def _locate(self, given: str) -> Path:
        """From the current folder, or else from that of the file which names it."""
        path = user_path(given)
        places = [path, *(outer.parent / path for outer in self._reading[-1:])]
        return next(filter(os.path.exists, places), path)

    def _read(self, path: Path) -> Iterator[str]:
        if os.path.realpath(path) in map(os.path.realpath, self._reading):
            log.warning(f"The flag file {path} includes itself. It is read once.")
            return
        self._reading.append(path)
        yield from self.expand(map(_as_if_typed, self._arguments(path)))
        self._reading.pop()

    def _arguments(self, path: Path) -> Iterator[str]:
        lines = _lines(path)
        for place, line in lines:
            quoted = _QUOTED.fullmatch(line)
            if quoted or not (flag := _FLAG.fullmatch(line)):
                yield _unquoted(quoted) if quoted else line
                continue
            name, value = flag["name"], flag["value"]
            if not flag["equals"] and (not value or value.startswith("#")):
                if not self._takes_value(name):
                    yield f"--{name}"
                    continue
                value = next(lines, ("", "--"))[1]  # absl takes the next line.
                if value.startswith("--"):
                    raise UserError(f"{place}: --{name} has no value. Write --{name}=VALUE.")
            yield f"--{name}={self._value(name, value, place)}"

    def _takes_value(self, name: str) -> bool:
        setting = self._settings.get(name)
        return setting.kind is not bool if setting else name == _FLAGFILE

    def _value(self, name: str, text: str, place: str) -> str:
        if text.startswith("{"):
            with contextlib.suppress(ValueError):  # A string in JSON may hold anything.
                end = json.JSONDecoder().raw_decode(text)[1]
                if text[end:].lstrip()[:1] in ("", "#"):
                    return text[:end]
        if quoted := _QUOTED.fullmatch(text):
            # In "a" --b="c", the first quote and the last are no pair.
            self._check_is_one_flag(quoted[2].partition(quoted[1])[2], place)
            return _unquoted(quoted)
        value = self._without_comment(name, text, place)
        self._check_is_one_flag(f" {value}", place)
        if value.startswith(("'", '"')) and value.count(value[0]) == 1:
            raise UserError(f"{place}: the quote is not closed. Keep the value on one line.")
        return value

    def _without_comment(self, name: str, text: str, place: str) -> str:
        setting = self._settings.get(name)
        if setting and (setting.choices or setting.kind not in (str, tuple[str, ...])):
            return _COMMENT.sub("", text)
        if name in _FOLDERS:
            if _COMMENT_AFTER_TEXT.search(text):
                log.warning(
                    f"{place}: the # is part of the folder's name. To add a comment, put the "
                    "name in quotes."
                )
            return text
        code_file = text.rpartition(":")[0]
        names_a_file = any("#" in p and os.path.exists(self._locate(p)) for p in (text, code_file))
        return text if names_a_file else _COMMENT_AFTER_TEXT.sub("", text)

    def _check_is_one_flag(self, text: str, place: str) -> None:
        for name in re.findall(r"\s--(\w+)", text):
            if {name, name.removeprefix("no")} & {*self._settings, _FLAGFILE}:
                raise UserError(f"{place}: put --{name} on a line of its own.")


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Those that say something, each after its place for messages."""
    for number, raw in enumerate(re.split(r"\r\n?|\n", _decode(path)), 1):
        # Joined files have a mark inside, and lines from a shell script end in a backslash.
        line = re.sub(r"\s+\\$", "", raw.lstrip(BYTE_ORDER_MARK).strip())
        if line and not line.startswith(("#", "//")):
            yield f"{path}, line {number}", line


def _decode(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(
            f"--flagfile cannot be read. {error.strerror}: '{path}'. Check the path."
        ) from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if is_utf16 else ["utf-8", locale.getencoding()]:
        with contextlib.suppress(UnicodeError):
            if "\0" not in (text := data.decode(encoding)):
                return text
    raise UserError(f"--flagfile={path} is not UTF-8 text. Save it as UTF-8.")


def _unquoted(quoted: re.Match[str]) -> str:
    """Other backslashes stay, for the sake of JSON and of Windows paths."""
    return quoted[2].replace('\\"', '"') if quoted[1] == '"' else quoted[2]


def _as_if_typed(argument: str) -> str:
    """Where the locale cannot spell a path, its UTF-8 bytes stand in, as they do in argv."""
    try:
        os.fsencode(argument)
    except UnicodeEncodeError:
        return os.fsdecode(argument.encode())
    return argument
