"""Fixtures for the tests of tables."""

import pytest

from tfrl.worlds.tables import reader
from tfrl.worlds.tables.labelled import Roles, read_labelled
from tfrl.worlds.tables.table import TableFormat


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        roles = Roles(**{key: options.pop(key) for key in vars(Roles()) if key in options})
        return read_labelled(reader.read_table(path, TableFormat(**options)), roles)

    return run
