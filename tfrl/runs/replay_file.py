"""The replay store as an .npz, without pickle. docs/features/replay.md has the format."""

import functools
import json
import math
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfrl.experience.replay.ring_storage import ENTRY, RingStorage, TrajectoryIndex, spans
from tfrl.runs.migrations import FORMAT_VERSION, check_format
from tfrl.spaces import cells


@functools.singledispatch
def write_store(store: Any, file: IO[bytes]) -> None:
    """Writes the store with its rows in ring order, so that no second copy of them is needed."""
    with store.lock:
        storage = store.storage
        header = {
            "format_version": FORMAT_VERSION,
            "rows": storage.size,
            "next_id": storage.next_id,
            "next_place": storage.next_place,
            "draw_count": store.draw_count,
            "largest_priority": store.largest_priority,
        }
        used = storage.next_place
        arrays: dict[str, Any] = {k: v[:used] for k, v in _named_arrays(storage).items()}
        for name in [name for name, values in arrays.items() if values.dtype.hasobject]:
            arrays[name], arrays[f"{name}/cells"] = cells.flattened(arrays[name])
        for name in ENTRY.names or ():
            arrays[f"trajectory/{name}"] = storage.trajectories.entries[name]
        for index, earlier in _earlier_frames(storage).items():
            arrays[f"earlier_frames/{index}"] = np.array(list(earlier.values()))
        np.savez(file, header=json.dumps(header), **arrays)


@functools.singledispatch
def read_store(store: Any, path: Path) -> None:
    """Fills an empty store from a file. If it is too small, it keeps the newest trajectories."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as stored, store.lock:
        header, storage = json.loads(str(stored["header"])), store.storage
        check_format(header["format_version"], path)
        entries = np.zeros(len(stored["trajectory/length"]), ENTRY)
        for name in ENTRY.names or ():
            entries[name] = stored[f"trajectory/{name}"]
        lengths = entries["length"] + storage.end_rows
        fits = lengths[::-1].cumsum()[::-1] <= store.config.replay_buffer_size
        entries, lengths = entries[fits], lengths[fits]
        source = spans(entries["start"], lengths) % header["rows"]
        first_rows = entries["start"] % header["rows"]
        is_same_size = header["rows"] == storage.size
        if not is_same_size:
            entries["start"] = lengths.cumsum() - lengths
        whole_stacks = set()
        for index, earlier in _earlier_frames(storage).items():
            name = f"observation/{index}"
            if f"earlier_frames/{index}" in stored:
                frames = stored[f"earlier_frames/{index}"][fits]
            else:  # Some files hold a whole stack in each row.
                whole_stacks.add(name)
                rows = _named_arrays(storage)[name]
                frames = np.zeros((len(entries), storage.stack_size, *rows.shape[1:]), rows.dtype)
                _read_rows(stored.zip.open(f"{name}.npy"), frames, first_rows, in_place=False)
                frames = frames[:, :-1]
            earlier.update(zip(entries["first_id"].tolist(), map(np.copy, frames), strict=True))
        for name, values in _named_arrays(storage).items():
            if values.dtype.hasobject:
                rows = source if is_same_size else np.arange(len(source))
                values[rows] = cells.restored(stored[name], stored[f"{name}/cells"])[source]
                continue
            member = stored.zip.open(f"{name}.npy")
            _read_rows(member, values, source, is_same_size, name in whole_stacks)
        storage.trajectories = TrajectoryIndex(entries)
        storage.step_count = int(entries["length"].sum())
        storage.next_id = header["next_id"]
        storage.next_place = header["next_place"] if is_same_size else len(source)
        store.draw_count, store.largest_priority = header["draw_count"], header["largest_priority"]
        store.rebuild_tree()


def _read_rows(
    member: IO[bytes],
    values: np.ndarray,
    source: np.ndarray,
    in_place: bool,
    takes_newest_frame: bool = False,
) -> None:
    """Reads a saved array into `values` in chunks, since the store may fill most of the memory.

    With `in_place`, rows keep their positions. Otherwise the rows in `source` go first, in order.
    """
    with member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if shape[1 + takes_newest_frame :] != values.shape[1:] or dtype.hasobject:
            raise ValueError(f"An array of {dtype} {shape} does not fit {values.shape}.")
        target = np.arange(shape[0]) if in_place else np.full(shape[0], -1)
        if not in_place:
            target[source] = np.arange(len(source))
        size = math.prod(shape[1:]) * dtype.itemsize
        rows_at_once = 1 + (16 << 20) // max(size, 1)
        for first in range(0, shape[0] if size else 0, rows_at_once):
            rows = target[first : first + rows_at_once]
            piece = np.frombuffer(member.read(len(rows) * size), dtype).reshape(-1, *shape[1:])
            values[rows[rows >= 0]] = (piece[:, -1] if takes_newest_frame else piece)[rows >= 0]


def _earlier_frames(storage: RingStorage) -> dict[int, dict[int, np.ndarray]]:
    """The storage's `earlier_frames`, by each head's number in the file."""
    heads = list(storage.steps.observation)
    return {heads.index(name): each for name, each in storage.earlier_frames.items()}


def _named_arrays(storage: RingStorage) -> dict[str, np.ndarray]:
    """The storage's arrays by their names in the file, which are part of the format."""
    fields = {k: v for k, v in storage.steps._asdict().items() if len(v)}
    observation, action = fields.pop("observation"), fields.pop("action")
    fields |= {f"observation/{index}": each for index, each in enumerate(observation.values())}
    fields |= {f"action/{name}": each for name, each in action._asdict().items()}
    return fields | {"priority": storage.priority, "state_draw": storage.state_draw}
