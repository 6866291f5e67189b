"""Summarises JSON-lines logs in fixed memory, reading only what was appended since last time."""

import contextlib
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import orjson

from tfrl.runs.folder import RunFolder
from tfrl.system.files import atomic_file

STEP = "global_step"
_MAX_FIELDS = 400
_CHUNK_BYTES = 8 << 20
_WORTH_CACHING_BYTES = 1 << 20
_CACHE_VERSION = 1
# The rows of a field's table. Steps are summed for each field, since some fields are rare.
_COUNT, _STEPS, _SUM, _SQUARES, _LOW, _HIGH = range(6)
_EMPTY = np.array([0, 0, 0, 0, np.inf, -np.inf])[:, None]


class Series(NamedTuple):
    """A logged field's statistics, with one entry for each bin of steps in which it occurs."""

    step: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    low: np.ndarray
    high: np.ndarray
    rows: np.ndarray


class Digest:
    """Statistics of each logged field, in equal bins of steps that widen as the run grows."""

    def __init__(
        self, cache: Path, logs: Callable[[], list[Path]], bins: int, only: tuple[str, ...] = ()
    ) -> None:
        self._cache, self._logs, self._bins, self._only = cache, logs, bins, only
        self._saved_size = 0
        self._reset()
        self._load()

    @property
    def fields(self) -> list[str]:
        return list(self._tables)

    def series(self, field: str) -> Series:
        table = self._tables.get(field, _EMPTY)
        count, steps, total, squares, low, high = table[:, table[_COUNT] > 0]
        mean = total / count
        with np.errstate(all="ignore"):
            std = np.nan_to_num(np.sqrt(np.maximum(squares / count - mean * mean, 0)))
        return Series(steps / count, mean, std, low, high, count)

    def refresh(self) -> "Digest":
        """Reads the rows appended since the last call, or all rows if a log was truncated."""
        paths = {path.name: path for path in self._logs()}
        if not all(
            _is_continued(paths.get(name), *position)
            for name, position in self._read_positions.items()
        ):
            self._reset()  # A resumed run removes rows.
        for name, path in paths.items():
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                offset = self._read_positions.get(name, (0, 0))[0]
                for text in _whole_lines(file, offset):
                    self._add(list(_rows(text)))
                    offset += len(text)
                self._read_positions[name] = offset, _tail_checksum(file, offset)
        return self

    def save(self) -> None:
        """Caches the digest on disk for the next process. The file may be deleted at any time."""
        size = sum(offset for offset, _ in self._read_positions.values())
        if size - self._saved_size < _WORTH_CACHING_BYTES:
            return
        header = [_CACHE_VERSION, self._width, self._read_positions, self.fields, self.last]
        tables = np.reshape(list(self._tables.values()), (-1, len(_EMPTY), self._bins))
        with atomic_file(self._cache) as file:
            np.savez(file, header=json.dumps(header), tables=tables)
        self._saved_size = size

    def _reset(self) -> None:
        self.last: dict[str, Any] = {}
        """The row that was read last."""
        self._width = 1
        self._tables: dict[str, np.ndarray] = {}
        self._read_positions: dict[str, tuple[int, int]] = {}
        """By file name: the bytes read, and a checksum of their end."""
        self._saved_size = 0

    def _load(self) -> None:
        try:
            with self._cache.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                version, self._width, marks, fields, self.last = json.loads(str(stored["header"]))
                tables = stored["tables"]
            if (version, tables.shape[1:]) != (_CACHE_VERSION, (len(_EMPTY), self._bins)):
                raise ValueError
            self._tables = dict(zip(fields, tables, strict=True))
            self._read_positions = {name: (read, crc) for name, (read, crc) in marks.items()}
            self._saved_size = sum(offset for offset, _ in self._read_positions.values())
        except Exception:  # A bad cache is rebuilt from the logs.
            self._reset()

    def _add(self, rows: list[dict[str, Any]]) -> None:
        self.last = rows[-1] if rows else self.last
        for names, columns in _columns(rows, self._only):
            steps = columns[names.index(STEP)]
            while steps.max() >= self._width * self._bins:
                self._double_bin_width()
            bins = (steps // self._width).astype(int)
            for name, values in zip(names, columns, strict=True):
                known = np.isfinite(values)
                if known.any() and (name in self._tables or len(self._tables) < _MAX_FIELDS):
                    self._count(name, bins[known], steps[known], values[known])

    def _count(self, name: str, bins: np.ndarray, steps: np.ndarray, values: np.ndarray) -> None:
        table = self._tables.setdefault(name, _EMPTY.repeat(self._bins, 1))
        with np.errstate(over="ignore"):
            for row, terms in enumerate((None, steps, values, values * values)):
                table[row] += np.bincount(bins, terms, self._bins)
        np.minimum.at(table[_LOW], bins, values)
        np.maximum.at(table[_HIGH], bins, values)

    def _double_bin_width(self) -> None:
        self._width *= 2
        for table in self._tables.values():
            pairs = table.reshape(len(table), -1, 2)
            halved = np.vstack([pairs[:_LOW].sum(2), pairs[_LOW].min(1), pairs[_HIGH].max(1)])
            table[:] = np.hstack([halved, _EMPTY.repeat(self._bins // 2, 1)])


def metrics_digest(folder: RunFolder) -> Digest:
    return Digest(folder.digest("metrics"), lambda: [folder.metrics], bins=512)


def returns_digest(folder: RunFolder) -> Digest:
    """A digest of every training episode's return. The metrics hold only a trailing mean."""
    fields = STEP, "extrinsic_reward"
    return Digest(folder.digest("returns"), folder.episode_logs, bins=128, only=fields)


def _whole_lines(file: IO[bytes], offset: int) -> Iterator[bytes]:
    """Yields chunks of complete lines. A last line without a newline is still being written."""
    file.seek(offset)
    while text := file.read(_CHUNK_BYTES) + file.readline():
        if not text.endswith(b"\n"):
            yield text[: text.rfind(b"\n") + 1]
            return
        yield text


def _rows(text: bytes) -> Iterator[dict[str, Any]]:
    for line in text.splitlines():
        try:
            row = orjson.loads(line)
            if 0 <= row[STEP] < 2**63:
                yield row
        except (ValueError, LookupError, TypeError):
            continue  # A line that a kill cut short.


def _columns(
    rows: Iterable[dict[str, Any]], only: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """Groups rows by their field names. Yields the names, and their values [names, rows]."""
    by_names = defaultdict(list)
    for row in rows:
        by_names[only or tuple(row)].append(tuple(map(row.get, only) if only else row.values()))
    for names, values in by_names.items():
        try:
            table = np.array(values, float).reshape(len(values), len(names))
        except (TypeError, ValueError):
            table = np.array([[_number(each) for each in row] for row in values])
        yield names, table.T.copy()


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float) else math.nan


def _is_continued(path: Path | None, offset: int, checksum: int) -> bool:
    if path:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            return _tail_checksum(file, offset) == checksum
    return False


def _tail_checksum(file: IO[bytes], offset: int) -> int:
    start = file.seek(max(0, offset - 1024))
    return zlib.crc32(file.read(offset - start))
