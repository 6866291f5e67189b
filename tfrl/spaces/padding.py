"""Pads sets to a common capacity, as a network needs them.

Cells [..., 1, tables] become numbers [..., capacity, columns]. A row holds an entity's features and
its place, which counts from 1 and is 0 in padding. A graph's edges are laid out in the same way,
and then cut into equal shares, of which each row of nodes carries one at its end.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import optree

from tfrl.spaces.entities import EntityLayout
from tfrl.system.errors import UserError
from tfrl.system.machine import machine_memory

Capacity = tuple[int, int]
"""Rows, and the edges that each carries."""
Tables = list[tuple[np.ndarray, np.ndarray]]

_SMALL = 16
_BYTES_AN_ENTITY = 1000
"""Roughly, in the layers of a network that learns."""


def padded(layout: EntityLayout, cells: np.ndarray) -> np.ndarray:
    """With no more rows than the largest of these sets needs."""
    tables = _tables(layout, cells)
    nodes, edges = _largest(tables)
    return _fill(tables, (nodes, -(-edges // nodes)), cells.shape[:-2])


class Padding:
    """Pads the arguments of one compiled function. Each new capacity costs a compilation, so it
    moves in steps, and stays until it is too small or twice what is needed.
    """

    def __init__(self, layouts: Mapping[str, EntityLayout]) -> None:
        self._layouts = layouts
        self._capacities: dict[str, Capacity] = {}

    def __call__(self, arguments: Any) -> Any:
        """All arrays of one head, wherever they are nested, get the same capacity."""
        paths, arrays, structure = optree.tree_flatten_with_path(arguments)
        for name, layout in self._layouts.items():
            places = [i for i, x in enumerate(arrays) if x.dtype.hasobject and paths[i][-1] == name]
            if found := [_tables(layout, arrays[i]) for i in places]:
                capacity = self._capacity(name, *np.max([*map(_largest, found)], 0).tolist())
                _check_fits(name, capacity, max(len(each[0][1]) for each in found))
                for index, tables in zip(places, found, strict=True):
                    arrays[index] = _fill(tables, capacity, arrays[index].shape[:-2])
        return structure.unflatten(arrays)

    def _capacity(self, name: str, nodes: int, edges: int) -> Capacity:
        rows, share = self._capacities.get(name, (0, 0))
        if not nodes <= rows <= max(2 * nodes, _SMALL):
            rows = _next_step(nodes) if nodes > _SMALL else -(-nodes // 8) * 8
        if not (needed := -(-edges // rows)) <= share <= 2 * needed:
            share = _next_step(needed)
        self._capacities[name] = rows, share
        return rows, share


def _next_step(count: int) -> int:
    """The first of 1, 2, 3, 4, 6, 8, 12, 16, 24, ... that is enough."""
    power = 1 << (count - 1).bit_length()
    return 3 * power // 4 if count <= 3 * power // 4 else power


def _tables(layout: EntityLayout, cells: np.ndarray) -> Tables:
    return [layout.rows(cells, index) for index in range(len(layout.tables))]


def _largest(tables: Tables) -> tuple[int, int]:
    """The most nodes and the most edges, each at least 1."""
    sizes = [int(counts.max(initial=1)) for _, counts in tables]
    return sizes[0], sizes[1] if sizes[1:] else 1


def _fill(tables: Tables, capacity: Capacity, leading: tuple[int, ...]) -> np.ndarray:
    parts, (height, share) = [], capacity
    for (rows, counts), each in zip(tables, (1, share), strict=False):
        places = np.arange(1, height * each + 1, dtype=rows.dtype)
        is_present = places <= counts[:, None]
        table = np.zeros((*is_present.shape, rows.shape[1] + 1), rows.dtype)
        table[is_present, :-1], table[..., -1] = rows, places * is_present
        parts.append(table.reshape(*leading, height, each * table.shape[-1]))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)


def _check_fits(name: str, capacity: Capacity, observations: int) -> None:
    needed = observations * capacity[0] * capacity[1] * _BYTES_AN_ENTITY
    if needed > machine_memory():
        raise UserError(
            f"'{name}' has grown so large that {observations:,} observations at once would need "
            f"about {needed / 1e9:.0f} GB. Lower --batch_size, --environment_count or "
            "--minibatch_size."
        )
