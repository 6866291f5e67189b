"""log_rows.npz: a run's own copy of its log, with the parts to learn, validate and test on."""

import json
from typing import Any

import numpy as np

from tfrl.experience.log import Log
from tfrl.runs.checkpoints import opened_archive
from tfrl.runs.folder import RunFolder
from tfrl.runs.loop_state import pack, unpack
from tfrl.runs.migrations import FORMAT_VERSION, check_format
from tfrl.system.files import atomic_file


def write_log(folder: RunFolder, log: Log) -> None:
    arrays: dict[str, Any] = {}
    header = {"format_version": FORMAT_VERSION, "fields": pack(log._asdict(), arrays)}
    with atomic_file(folder.log) as file:
        np.savez(file, header=json.dumps(header), **arrays)


def read_log(folder: RunFolder) -> Log | None:
    """None if the run has no copy."""
    if not (path := folder.log).exists():
        return None
    with opened_archive(path, "Delete it to read --demonstrations anew.") as stored:
        header = json.loads(str(stored["header"]))
        check_format(header["format_version"], path)
        return Log(**unpack(header["fields"], dict(stored)))
