"""Reads the text files that users write: tables, flag files and presets."""

import codecs
import locale
import math
from pathlib import Path

import charset_normalizer

from tfrl.system.errors import UserError
from tfrl.system.messages import warn_once


def read_text(path: Path, encoding: str | None = None, legacy: str = "", advice: str = "") -> str:
    """A file's text: in `encoding` if given, else Unicode or `legacy` (by default the locale's).

    advice: for the messages, a remedy besides saving the file as UTF-8.
    """
    data, remedy = path.read_bytes(), f"Save it as UTF-8{advice}."
    if encoding is None and not data.startswith(codecs.BOM_UTF8):
        allowed = ["utf_8", "utf_16", "utf_32", legacy or locale.getencoding()]
        # The library's scores are made for prose, and reject sound tables. So they are not used.
        fits = charset_normalizer.from_bytes(data, threshold=math.inf, cp_isolation=allowed)
        encoding = min((each.encoding for each in fits), key=_is_legacy, default=None)
        if encoding and _is_legacy(encoding) and _is_mostly_utf8(data):
            encoding = None
        elif encoding and _is_legacy(encoding) and not data.isascii() and b"\0" not in data:
            warn_once(
                f"{_fault(path, data, 'UTF-8')}, so the whole file is read as {encoding}. "
                f"If that is not its encoding, its letters are garbled. {remedy}"
            )
    try:
        text = data.decode(encoding or "UTF-8")
    except UnicodeDecodeError:
        raise UserError(f"{_fault(path, data, encoding or 'UTF-8')}. {remedy}") from None
    if "\0" in text:
        raise UserError(f"{path} is not text in a known encoding. {remedy}")
    return text.removeprefix("\ufeff")


def _is_legacy(encoding: str) -> bool:
    return not encoding.startswith("utf")


def _is_mostly_utf8(data: bytes) -> bool:
    """Whether a legacy encoding would garble more letters than UTF-8 finds damaged."""
    text = data.decode("utf-8", "replace")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd") > 0


def _fault(path: Path, data: bytes, encoding: str) -> str:
    """Names the first line that is not in the encoding, for a message."""
    try:
        data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        line = before.count("\n") + before.count("\r") - before.count("\r\n") + 1
        return f"{path}, line {line}: the byte {error.object[error.start]:#x} is not {encoding}"
    return f"{path} may not be {encoding}"
