"""Reads the text files that users write: tables, flag files and presets."""

import codecs
from pathlib import Path

from tfrl.system.errors import UserError

_MARKS = {
    codecs.BOM_UTF8: "UTF-8",
    codecs.BOM_UTF32_LE: "UTF-32",  # It starts with UTF-16's mark.
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}


class WrongEncoding(UserError):
    """A file is not text in the encoding that it was read in."""


def read_text(path: Path, encoding: str | None = None, remedy: str = "Save it as UTF-8.") -> str:
    """A file's text, in its byte-order mark's encoding, or else the given one, or else UTF-8."""
    data = path.read_bytes()
    encoding = next((_MARKS[mark] for mark in _MARKS if data.startswith(mark)), encoding or "UTF-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        line = before.count("\n") + before.count("\r") - before.count("\r\n") + 1
        raise WrongEncoding(
            f"{path}, line {line}: the byte {data[error.start]:#x} is not {encoding}. {remedy}"
        ) from None
    if "\0" in text:
        raise WrongEncoding(f"{path} is not text in {encoding}. {remedy}")
    return text.removeprefix("\ufeff")
