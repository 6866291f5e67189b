"""Reads the text files that users write: tables, flag files and presets."""

import json
from pathlib import Path

from tfrl.system.errors import UserError

_MARKED = {"utf-8-sig": "UTF-8", "utf-16": "UTF-16", "utf-32": "UTF-32"}
"""What `json.detect_encoding` calls a text that starts with a byte-order mark."""


class WrongEncoding(UserError):
    """A file is not text in the encoding that it was read in."""


def read_text(path: Path, encoding: str | None = None, remedy: str = "Save it as UTF-8.") -> str:
    """A file's text, in its byte-order mark's encoding, or else the given one, or else UTF-8."""
    data = path.read_bytes()
    encoding = _MARKED.get(json.detect_encoding(data), encoding or "UTF-8")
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
