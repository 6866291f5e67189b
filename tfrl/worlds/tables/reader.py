"""Reads a CSV or a Parquet file as a `Table`, whole or in parts."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from tfrl.system.errors import UserError
from tfrl.system.machine import machine_memory
from tfrl.worlds.tables import csv_reader, parquet_reader
from tfrl.worlds.tables.table import Table, TableFormat

_MEMORY_PER_BYTE, _MEMORY_PER_BYTE_IN_PARTS = 16, 6


def read_table(path: Path, given: TableFormat, most_bytes: float = np.inf) -> Table:
    with _checked(path, most_bytes, _MEMORY_PER_BYTE) as is_parquet:
        if is_parquet:
            return parquet_reader.read_parquet(path, given)
        return csv_reader.read_csv(path, given)


def read_in_parts(path: Path, given: TableFormat) -> Iterator[Table]:
    """Tables of consecutive rows, for a caller that keeps only their numbers."""
    with _checked(path, np.inf, _MEMORY_PER_BYTE_IN_PARTS) as is_parquet:
        read = parquet_reader.read_parquet_in_parts if is_parquet else csv_reader.read_csv_in_parts
        yield from read(path, given)


@contextlib.contextmanager
def _checked(path: Path, most_bytes: float, memory_per_byte: int) -> Iterator[bool]:
    """Refuses a file that is too large, or cannot be read. Yields whether it is Parquet."""
    memory, process = machine_memory(), psutil.Process()
    if (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:  # Arrow cannot recover from it.
        memory = min(memory, addresses - process.memory_info().vms)
    most = min(most_bytes, memory / memory_per_byte)
    try:
        is_parquet = parquet_reader.is_parquet(path)
        if (parquet_reader.size_as_text(path) if is_parquet else path.stat().st_size) > most:
            more = ", or allow more memory (see `ulimit -v`)" if most < most_bytes else ""
            raise UserError(
                f"{path} is over the limit of {most / 2**20:,.0f} MB{', as text' * is_parquet}. "
                f"Use fewer rows{more}."
            )
        yield is_parquet
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
