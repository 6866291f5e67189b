"""Serialises the training loop's state for a checkpoint, as JSON and named arrays.

A state is made of dicts, lists, tuples, plain values, arrays and the records below. The
records' names and fields are part of the checkpoint format, so a change needs a migration.
"""

import enum
from typing import Any

import numpy as np

from tfrl.config.fields import Trait, flags_with, flatten_config
from tfrl.experience.batch import ExperienceBatch, Sequences, Trajectory
from tfrl.experience.composite import CompositeBatch, StoredSteps, WaitingRows
from tfrl.runs.settings.schema import TrainConfig
from tfrl.spaces import cells
from tfrl.spaces.actions import Action
from tfrl.system.files import jsonable

State = dict[str, Any]

_RECORDS: dict[str, Any] = {
    each.__name__: each
    for each in (
        *(Action, Trajectory, ExperienceBatch, Sequences),
        *(StoredSteps, CompositeBatch, WaitingRows),
    )
}


def state_settings(config: TrainConfig) -> State:
    """The settings that must be unchanged for a saved loop state to be restored."""
    values = flatten_config(config)
    shape = {name: values[name] for name in flags_with(TrainConfig, Trait.SHAPES_LOOP_STATE)}
    # Not the flag's value, since other flags decide how many rows a waiting sequence has too.
    shape["replay_lookahead"] = config.agent.lookahead
    return jsonable(shape | {"replay": config.agent.has_store, "thread_count": config.worker_count})


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Converts a state to JSON values, moving its arrays into `arrays` under generated names."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return {"cells": [pack(each, arrays) for each in cells.flattened(value)]}
    if isinstance(value, np.ndarray):
        name = f"state/{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple) and type(value).__name__ in _RECORDS:
        fields = {k: pack(v, arrays) for k, v in value._asdict().items()}  # type: ignore[attr-defined]
        return {"record": type(value).__name__, "fields": fields}
    if isinstance(value, tuple) and not value:
        return {"nothing": True}
    if type(value) is tuple:
        return {"tuple": [pack(each, arrays) for each in value]}
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return {"items": pack(list(value.items()), arrays)}
    if isinstance(value, dict):
        return {"dict": {key: pack(each, arrays) for key, each in value.items()}}
    if isinstance(value, list):
        return [pack(each, arrays) for each in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, enum.Enum) or not isinstance(value, int | float | str | None):
        raise TypeError(f"A {type(value).__name__} cannot be saved.")
    return value


def unpack(packed: Any, arrays: dict[str, np.ndarray]) -> Any:
    match packed:
        case {"array": name}:
            return arrays[name]
        case {"cells": parts}:
            return cells.restored(*unpack(parts, arrays))
        case {"record": name, "fields": fields}:
            return _RECORDS[name](**{key: unpack(each, arrays) for key, each in fields.items()})
        case {"dict": items}:
            return {key: unpack(each, arrays) for key, each in items.items()}
        case {"tuple": items}:
            return tuple(unpack(items, arrays))
        case {"items": items}:
            return dict(unpack(items, arrays))
        case {"nothing": True}:
            return ()
        case list():
            return [unpack(each, arrays) for each in packed]
    return packed
