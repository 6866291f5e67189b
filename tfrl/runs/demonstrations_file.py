"""demonstrations.npz: a run's own copy of its demonstrations, so that resuming needs no source."""

import json
from typing import Any

import numpy as np
from optree import tree_map

from tfrl.experience.batch import concatenate
from tfrl.experience.demonstration import Demonstration
from tfrl.runs.checkpoints import opened_archive
from tfrl.runs.folder import RunFolder
from tfrl.runs.loop_state import pack, unpack
from tfrl.runs.migrations import FORMAT_VERSION, check_format
from tfrl.system.files import atomic_file

_WITH_LAST_ROW = ("observation", "mask")
_SCALARS = ("has_final_observation", "dagger_round")


def write_demonstrations(folder: RunFolder, episodes: list[Demonstration]) -> None:
    """Joins each field of all episodes, since an archive is slow with thousands of arrays."""
    fields: dict[str, Any] = {"length": np.array([each.length for each in episodes])}
    for name in Demonstration._fields:
        parts = [getattr(each, name) for each in episodes]
        fields[name] = np.array(parts) if name in _SCALARS else concatenate(parts, 0)
    arrays: dict[str, Any] = {}
    header = {"format_version": FORMAT_VERSION, "fields": pack(fields, arrays)}
    with atomic_file(folder.demonstrations) as file:
        np.savez_compressed(file, header=json.dumps(header), **arrays)


def read_demonstrations(folder: RunFolder) -> list[Demonstration] | None:
    """None if the run has no copy."""
    if not (path := folder.demonstrations).exists():
        return None
    with opened_archive(path, "Delete it to read --demonstrations anew.") as stored:
        header = json.loads(str(stored["header"]))
        check_format(header["format_version"], path)
        fields = unpack(header["fields"], dict(stored))
        lengths = fields.pop("length")
        return [
            Demonstration(**{k: _part(k, v, i, end - length, end) for k, v in fields.items()})
            for i, (length, end) in enumerate(zip(lengths, lengths.cumsum(), strict=True))
        ]


def _part(name: str, joined: Any, episode: int, start: int, stop: int) -> Any:
    if name in _SCALARS:
        return joined[episode].item()
    if name in _WITH_LAST_ROW:
        start, stop = start + episode, stop + episode + 1
    return tree_map(lambda values: values[start:stop], joined)
