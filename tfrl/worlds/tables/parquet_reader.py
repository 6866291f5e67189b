"""Reads a Parquet file into a `Table`, whose cells are then read just as a CSV file's are."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfrl.system.errors import UserError, one_line
from tfrl.worlds.tables.csv_header import tidy_text
from tfrl.worlds.tables.csv_reader import tidied
from tfrl.worlds.tables.table import Column, Table, TableFormat

_CELLS_IN_A_PART = 1 << 22
_BYTES_IN_A_CELL = 8


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def size_as_text(path: Path) -> int:
    with _opened(path) as file:
        return _cell_count(file) * _BYTES_IN_A_CELL


def read_parquet(path: Path, given: TableFormat) -> Table:
    with _opened(path) as file:
        return _table(path, given, file.read(), 1)


def read_parquet_in_parts(path: Path, given: TableFormat) -> Iterator[Table]:
    with _opened(path) as file:
        size = 1 + _CELLS_IN_A_PART * file.metadata.num_rows // max(_cell_count(file), 1)
        first_row = 1
        for batch in file.iter_batches(size):
            yield _table(path, given, pa.table(batch), first_row)
            first_row += len(batch)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as raw:
            yield pq.ParquetFile(raw)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet. {one_line(error)}") from None


def _cell_count(file: pq.ParquetFile) -> int:
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    return sum(x.column(i).num_values for x in groups for i in range(x.num_columns))


def _table(path: Path, given: TableFormat, stored: pa.Table, first_row: int) -> Table:
    columns = [
        each
        for name, cells in zip(stored.column_names, stored.columns, strict=True)
        for each in _columns(tidy_text(name), cells.combine_chunks())
    ]
    given = dataclasses.replace(given, decimal=".")
    return Table(path, given, "", 0, columns, first_row + np.arange(len(stored)))


def _columns(name: str, cells: pa.Array) -> Iterator[Column]:
    """A record gives a column for each field, and a list one for each entry."""
    kind = cells.type
    if pa.types.is_struct(kind):
        for field, inner in zip(kind, cells.flatten(), strict=True):
            yield from _columns(f"{name}.{field.name}", inner)
    elif isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        shortest, longest = pc.min_max(pc.list_value_length(cells)).as_py().values()
        if shortest != longest:
            yield _unreadable(name, cells, "lists of several lengths")
            return
        for index in range(longest or 0):
            yield from _columns(f"{name}[{index}]", pc.list_element(cells, index))
    else:
        if pa.types.is_timestamp(kind) and kind.tz:  # As UTC, which needs no table of zones.
            cells = cells.cast(pa.timestamp(kind.unit))
        try:
            texts = cells.cast(pa.large_string()).fill_null("")
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            yield _unreadable(name, cells, str(kind))
            return
        if pa.types.is_floating(kind):
            texts = pc.if_else(pc.is_finite(cells).fill_null(False), texts, "")
        yield Column(name, texts if pa.types.is_primitive(kind) else tidied(texts))


def _unreadable(name: str, cells: pa.Array, what: str) -> Column:
    """Refused only by a reader that needs it, so that it can be ignored."""
    return Column(name, pa.repeat(pa.scalar(f"[{what}]", pa.large_string()), len(cells)))
