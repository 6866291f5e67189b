"""Sets and graphs: the parts of an observation that hold a varying number of entities.

One observation's entities are a table of numbers, kept as bytes in a cell of an array of objects.
So batches, replay and traces treat a set like any other head, and it takes only the room that it
needs. A set's head has the shape (1, 1). A graph's has (1, 2): its nodes, then its edges.
"""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.spaces.cells import flattened
from tfrl.spaces.nesting import CHOICES, bounds, is_text, leaves, path_name, pick
from tfrl.system.errors import UserError

MAX_ENTITIES, MAX_EDGES, _MAX_CATEGORIES = 4096, 65_536, 4096
VARYING = spaces.Sequence | spaces.Graph


class Table:
    """The columns of one kind of entity: an entry of its space each, in the order of `leaves`."""

    def __init__(self, name: str, space: spaces.Space | None, dtype: str, links: int = 0) -> None:
        """links: further columns at the end, which hold the nodes that an edge joins."""
        parts = () if space is None else leaves(space)
        self.fields: list[tuple[Any, Any]] = [each for each in parts if not is_text(each[1])]
        self.dtype, self.names = np.dtype(dtype), list[str]()
        self.categories: dict[int, range] = {}
        """The values of each column that is no number."""
        for path, leaf in self.fields:
            if not isinstance(leaf, spaces.Box | CHOICES):
                raise UserError(
                    f"An entity of '{name}' holds a {type(leaf).__name__} space. Describe each by "
                    "Box, Discrete, MultiDiscrete or MultiBinary spaces, alone or in a Dict."
                )
            low, high = (np.ravel(each) for each in bounds(leaf))
            for index in range(len(low)):
                if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                    self.categories[len(self.names)] = range(low[index], high[index] + 1)
                self.names.append(path_name(path, "feature") + f"[{index}]" * (len(low) > 1))
        if (count := sum(map(len, self.categories.values()))) > _MAX_CATEGORIES:
            raise UserError(
                f"An entity of '{name}' has {count:,} categories, and the limit is "
                f"{_MAX_CATEGORIES:,}. Leave out what only identifies it."
            )
        ends = [np.reshape(bounds(leaf), (2, -1)) for _, leaf in self.fields]
        self.low, self.high = np.hstack([np.empty((2, 0)), *ends])
        self.width = len(self.names)
        self.columns = self.width + links
        self.row_bytes = self.columns * self.dtype.itemsize

    def read(self, given: Any, is_stacked: bool) -> np.ndarray:
        """[entities, width], from arrays with a row for each, or else from a list of entities."""
        parts = []
        for path, leaf in self.fields:
            try:
                own = pick(given, path) if is_stacked else [pick(each, path) for each in given]
                count, values = len(own), np.asarray(own, self.dtype)
            except (LookupError, TypeError):
                form = "an array with a row for each" if is_stacked else "a tuple of them"
                part = f", and each has '{path_name(path, '')}'" if path else ""
                raise ValueError(f"its entities must come as {form}{part}") from None
            if values.size != count * (size := math.prod(leaf.shape)):
                raise ValueError(f"an entity has the shape {values.shape[1:]}, not {leaf.shape}")
            parts.append(values.reshape(count, size))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)

    def rows(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entities of N cells together, [entities, columns], and their counts [N]."""
        lengths, data = flattened(cells)
        return data.view(self.dtype).reshape(-1, self.columns), lengths.ravel() // self.row_bytes

    def has_unknown_category(self, rows: np.ndarray) -> np.ndarray:
        """Bool [entities]."""
        known = [np.isin(rows[:, column], each) for column, each in self.categories.items()]
        return ~np.all([np.ones(len(rows), bool), *known], 0)


class EntityLayout:
    """How a Sequence, a Graph or the rows of a Box become cells."""

    def __init__(self, name: str, space: Any, dtype: str, is_ordered: bool) -> None:
        """is_ordered: an entity's place in a Sequence is one of its features."""
        self.name, self.is_graph = name, isinstance(space, spaces.Graph)
        self.is_ordered = is_ordered and isinstance(space, spaces.Sequence)
        self.is_stacked = getattr(space, "stack", True)
        if isinstance(space, spaces.Box):
            entity = spaces.Box(space.low.min(0), space.high.max(0), dtype=space.dtype)
        else:
            entity = space.node_space if self.is_graph else space.feature_space
        self.nodes = Table(name, entity, dtype)
        if not self.nodes.width:
            raise UserError(f"The entities of '{name}' hold no numbers. Add a Box or a Discrete.")
        self.edges = Table(name, space.edge_space, dtype, links=2) if self.is_graph else None
        self.tables = [self.nodes, self.edges] if self.edges else [self.nodes]
        self.shape = 1, len(self.tables)

    def describe(self) -> str:
        if self.edges:
            return f"graph, with {self.nodes.width} features a node and {self.edges.width} an edge"
        kind = "sequence" if self.is_ordered else "set"
        return f"{kind}, with {self.nodes.width} features an entity"

    def count(self, given: Any) -> int:
        """The number of entities in the environment's own observation."""
        nodes = given[0] if self.is_graph else given
        return len(pick(nodes, self.nodes.fields[0][0]) if self.is_stacked else nodes)

    def read(self, given: Any) -> np.ndarray:
        """The head's cells, from the environment's own observation."""
        if self.is_graph and not isinstance(given, tuple):
            raise ValueError(f"it is a {type(given).__name__}, not a GraphInstance")
        cells = np.empty(self.shape, object)
        nodes = self.nodes.read(given[0] if self.is_graph else given, self.is_stacked)
        self._check_size(len(nodes), MAX_ENTITIES, "entities")
        cells[0, 0] = nodes.tobytes()
        if self.edges:
            cells[0, 1] = self._read_edges(self.edges, given[1], given[2], len(nodes)).tobytes()
        return cells

    def rows(self, cells: np.ndarray, table: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """As `Table.rows`, for cells [..., *shape]."""
        return self.tables[table].rows(cells[..., table])

    def split(self, cells: np.ndarray, table: int = 0) -> list[np.ndarray]:
        """The entities [count, columns] of each of N observations."""
        rows, counts = self.rows(cells, table)
        return np.split(rows, counts.cumsum()[:-1])

    def with_feature(self, cells: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
        """N observations, in each of which all entities have one of values [N] in this column."""
        changed = cells.copy()
        for index, rows in enumerate(map(np.copy, self.split(cells))):
            rows[:, column] = values[index]
            changed[index, 0, 0] = rows.tobytes()
        return changed

    def digest(self, cells: np.ndarray) -> np.ndarray:
        """A vector of fixed size that tells one observation from another."""
        tables = [self.rows(cells, index)[0].astype(float) for index in range(len(self.tables))]
        return np.hstack([[len(each), *np.arange(1, len(each) + 1) @ each] for each in tables])

    def _read_edges(self, table: Table, given: Any, links: Any, node_count: int) -> np.ndarray:
        ends = np.asarray(() if links is None else links, table.dtype)
        if not ends.size and (given is None or not table.width or not len(table.read(given, True))):
            return ends
        if ends.shape[1:] != (2,):
            raise ValueError(f"edge_links has the shape {ends.shape}, not (edges, 2)")
        if not 0 <= ends.min(initial=0) <= ends.max(initial=0) < node_count or (ends % 1).any():
            raise ValueError(f"edge_links names a node that is not among the {node_count}")
        self._check_size(len(ends), MAX_EDGES, "edges")
        if not table.width:
            return ends
        if len(features := table.read(given, is_stacked=True)) != len(ends):
            raise ValueError(f"it has {len(features)} edges and {len(ends)} edge_links")
        return np.concatenate([features, ends], 1)

    def _check_size(self, count: int, most: int, what: str) -> None:
        if count > most:
            raise UserError(
                f"'{self.name}' has {count:,} {what}, and the limit is {most:,}. Show the agent "
                "only those that matter most."
            )
