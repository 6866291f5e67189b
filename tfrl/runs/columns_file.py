"""log_columns.json: the columns of the table that a run's weights began with."""

import json

from tfrl.runs.folder import RunFolder
from tfrl.spaces.columns import ColumnLayout
from tfrl.system.errors import UserError
from tfrl.system.files import write_text


def write_columns(folder: RunFolder, layout: ColumnLayout) -> None:
    write_text(folder.columns, json.dumps(layout.describe(), indent=2) + "\n")


def read_columns(folder: RunFolder) -> ColumnLayout | None:
    """None if they began with none."""
    if not folder.columns.exists():
        return None
    try:
        return ColumnLayout.from_json(json.loads(folder.columns.read_bytes()))
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(f"{folder.columns} is damaged. Restore it.") from None
