"""Users' paths and text files, atomic writes, and JSON lines."""

import contextlib
import functools
import json
import math
import mmap
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from tfrl.system.errors import UserError

_MAX_ROW_BYTES = 1 << 18
_MARKED = {"utf-8-sig": "UTF-8", "utf-16": "UTF-16", "utf-32": "UTF-32"}
"""What `json.detect_encoding` calls a text that starts with a byte-order mark."""
_starts: list[Path] = []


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


def open_text(path: Path, encoding: str | None = None) -> IO[str]:
    """Opens a file that is too large for `read_text`, in the same encoding."""
    with path.open("rb") as file:
        start = file.read(4)
    return path.open(encoding=_MARKED.get(json.detect_encoding(start), encoding or "UTF-8"))


@contextlib.contextmanager
def atomic_file(path: Path, is_private: bool = False) -> Iterator[IO[bytes]]:
    """Opens a file for an atomic write: even after a kill, readers see all of it or the old one.

    is_private: only its owner may read it, from its first byte on.
    """
    opener = functools.partial(os.open, mode=0o600 if is_private else 0o666)
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        with open(partial, "wb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Makes a rename survive a loss of power, where the system allows it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str, is_private: bool = False) -> None:
    with atomic_file(path, is_private) as file:
        file.write(text.encode())


def jsonable(value: Any) -> Any:
    """A copy made of JSON's own types. Non-finite numbers become null, unknown objects text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return str(value)


def as_json(values: np.ndarray) -> Any:
    """Nested lists, with None for what is not finite. A float32 keeps only its own digits."""
    contiguous = np.ascontiguousarray(values)
    return orjson.loads(orjson.dumps(contiguous, option=orjson.OPT_SERIALIZE_NUMPY))


def json_line(row: Mapping[str, Any]) -> str:
    try:
        return json.dumps(row, allow_nan=False) + "\n"
    except (TypeError, ValueError):
        return json.dumps(jsonable(row)) + "\n"


def append_bytes(path: Path, data: bytes) -> None:
    """Appends all of the data or, if the disk is full, none of it."""
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise


def drop_last_rows(path: Path, is_kept: Callable[[dict[str, Any]], bool]) -> None:
    """Truncates a JSON-lines log after the last complete row that `is_kept` accepts. It reads from
    the end, and only as far as that row.
    """
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = text.rfind(b"\n") + 1
            while end:
                start = text.rfind(b"\n", 0, end - 1) + 1
                if any(map(is_kept, _rows([text[start:end]]))):
                    break
                end = start
        file.truncate(end)


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a log, without any that a kill left incomplete. A missing log has none."""
    if path.exists():
        with path.open("rb") as file:
            yield from _rows(file)


def spaced_json_lines(path: Path, most: int) -> list[dict[str, Any]]:
    """An evenly spaced sample of a log's complete rows, including the first and the last."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    places = np.linspace(0, len(lines) - 1, min(len(lines), most))
    return list(_rows(lines[round(each)] for each in places))


def last_json_line(path: Path) -> dict[str, Any]:
    """A log's last complete row, or an empty dict. Only the file's end is read."""
    if not path.exists():
        return {}
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_ROW_BYTES))
        return next(_rows(reversed(file.readlines())), {})


def _rows(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with contextlib.suppress(json.JSONDecodeError):
            if isinstance(row := json.loads(line.decode("utf-8-sig", "replace")), dict):
                yield row


def user_path(text: str | os.PathLike[str]) -> Path:
    """A path that the user gave. It leads to the same file after an environment's os.chdir."""
    path = Path(os.path.expanduser(text))  # `Path.expanduser` raises on a name such as '~runs'.
    return path if (start := start_folder()) == Path.cwd() else start / path


def start_folder() -> Path:
    """Where a command's relative paths start, even if an environment calls os.chdir."""
    return _starts[-1] if _starts else Path.cwd()


def start_in(folder: Path) -> None:
    """Fixes the folder for the rest of this process, which works for a command."""
    os.chdir(folder)
    _starts[:] = [folder]


@contextlib.contextmanager
def fixed_working_folder() -> Iterator[None]:
    """Fixes the folder for one command, and goes back to it afterwards."""
    _starts.append(folder := start_folder())
    try:
        yield
    finally:
        _starts.remove(folder)
        with contextlib.suppress(FileNotFoundError):
            os.chdir(folder)
