"""An export's inputs for sets: padded arrays of any length, and the number of rows that count."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.entities import MAX_ENTITIES, EntityLayout, Table
from tfrl.spaces.nesting import LeafPath, pick
from tfrl.spaces.observations import MASK_KEY, ObservationHead
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf

_LINKS = "edge_links"


class _TablePaths(NamedTuple):
    """The paths that name a table's inputs."""

    table: Table
    fields: list[LeafPath]
    links: list[LeafPath]
    """One for edges, and none for nodes."""
    size: LeafPath


class EntityInputs:
    """The inputs of one set or graph, by paths below that of its head."""

    def __init__(self, head: ObservationHead) -> None:
        assert head.entities is not None
        self.head, self._layout = head, head.entities
        self._tables = list(_table_paths(head.path, head.entities))

    def shapes(self) -> dict[LeafPath, tuple[tuple[int | None, ...], np.dtype]]:
        """Each input's shape, without the batch, and its type."""
        found: dict[LeafPath, Any] = {}
        for table, fields, links, size in self._tables:
            for path, (_, leaf) in zip(fields, table.fields, strict=True):
                found[path] = (None, *leaf.shape), leaf.dtype
            found |= dict.fromkeys(links, ((None, 2), np.dtype(np.int32)))
            found[size] = (), np.dtype(np.int32)
        return found

    def count(self, inputs: Mapping[LeafPath, Any]) -> Any:
        """Int32 [B]: the entities, or nodes."""
        return inputs[self._tables[0].size]

    def tables(self, inputs: Mapping[LeafPath, tf.Tensor], dtype: Any) -> list[tf.Tensor]:
        """Each table [B, rows, columns + 1] as `padding` lays it out. A further row of padding
        lets an input have none.
        """
        found: list[tf.Tensor] = []
        for own in self._tables:
            rows, is_present = _rows(own, inputs, dtype)
            if own.links:  # A bad row must not fail the whole batch.
                last = tf.cast(tf.shape(found[0])[1] - 1, dtype)
                links = tf.minimum(tf.maximum(rows[..., -2:], 0), last)
                rows = tf.concat([rows[..., :-2], links], 2) if own.fields else links
            place = tf.cumsum(is_present, 1)
            found.append(tf.pad(tf.concat([rows, place], 2) * is_present, [[0, 0], [0, 1], [0, 0]]))
        return found

    def guards(self, inputs: Mapping[LeafPath, tf.Tensor]) -> Iterator[tuple[tf.Tensor, str]]:
        """Conditions, bool [B], with their complaints."""
        name, nodes = self.head.name, self.count(inputs)
        yield nodes <= MAX_ENTITIES, f"'{name}' has more than {MAX_ENTITIES} entities."
        for own in self._tables:
            (rows, is_present), size = _rows(own, inputs, tf.float32), inputs[own.size]
            fits = (size >= 0) & (size <= tf.shape(rows)[1])
            yield fits, f"A count of '{name}' is negative, or more than its rows."
            limits = {k: (v.start, v.stop) for k, v in own.table.categories.items()}
            if own.links:
                stop = tf.cast(nodes, tf.float32)[:, None, None]
                limits |= {own.table.width + end: (0, stop) for end in range(2)}
            for column, (low, stop) in limits.items():
                values = rows[..., column : column + 1]
                wrong = tf.cast((values < low) | (values >= stop), tf.float32) * is_present
                yield tf.reduce_sum(wrong, [1, 2]) < 1, f"'{name}' has an unknown category or node."

    def arrays(self, observation: Any) -> dict[LeafPath, np.ndarray]:
        """The inputs, without the batch, for one of the environment's own observations."""
        cells, found = self._layout.read(pick(observation, self.head.path)), {}
        shapes = self.shapes()
        for index, (_, fields, links, size) in enumerate(self._tables):
            rows, first = self._layout.rows(cells, index)[0], 0
            found[size] = np.array(len(rows))
            for path in fields + links:
                shape: Any = shapes[path][0][1:]
                own = rows[:, first : (first := first + math.prod(shape))]
                found[path] = np.pad(own, [(0, 1), (0, 0)]).reshape(-1, *shape)
        return found


def pointer_mask(
    actions: ActionSpec, counts: Mapping[str, tf.Tensor], given: tf.Tensor | None
) -> tf.Tensor:
    """Bool [B, logits], as `masks.legal_options`, from each set's counts [B] and any own mask."""
    allowed: Any = 1.0 if given is None else _widened(actions, tf.cast(given, tf.float32))
    for action, entities, _ in actions.named_pointers:
        index = np.arange(actions.logit_count, dtype=np.float32) - action.logits.start
        index[action.logits.stop :] = -1  # Like the options before it, those after it stay.
        count = tf.cast(counts[entities.name], tf.float32)[:, None]
        is_filler = tf.cast(count < 1, tf.float32) * (index == 0).astype(np.float32)
        allowed = allowed * tf.cast(tf.less(index, count), tf.float32) + is_filler
    return allowed > 0


def check_mask_can_be_split(actions: ActionSpec) -> None:
    if len(actions.named_pointers) > 1:
        raise UserError(
            f"An export cannot divide one {MASK_KEY} among several sets of varying length. Use "
            "tfrl.load_policy, or leave forbidden entities out of the sets and drop the mask."
        )


def pointer_mask_width(actions: ActionSpec, given: tf.Tensor) -> tf.Tensor:
    """How many of the given mask's entries are the pointer's."""
    return tf.shape(given)[1] - (actions.logit_count - MAX_ENTITIES)


def _widened(actions: ActionSpec, given: tf.Tensor) -> tf.Tensor:
    options = actions.named_pointers[0].action.logits
    end = options.start + pointer_mask_width(actions, given)
    wide = tf.pad(given[:, :end], [[0, 0], [0, actions.logit_count]])[:, : options.stop]
    if options.stop < actions.logit_count:
        wide = tf.concat([wide, given[:, end:]], 1)
    return tf.reshape(wide, (-1, actions.logit_count))


def _table_paths(root: LeafPath, layout: EntityLayout) -> Iterator[_TablePaths]:
    below = (*root, "nodes") if layout.edges else root
    fields = [(*below, *path) for path, _ in layout.nodes.fields]
    size = (*root, "count")
    while size in fields:
        size = (*size, "of_rows")
    yield _TablePaths(layout.nodes, fields, [], size)
    if layout.edges:
        fields = [(*root, "edges", *path) for path, _ in layout.edges.fields]
        yield _TablePaths(layout.edges, fields, [(*root, _LINKS)], (*root, "edge_count"))


def _rows(own: _TablePaths, inputs: Mapping[LeafPath, tf.Tensor], dtype: Any) -> list[tf.Tensor]:
    """The table [B, rows, columns], and [B, rows, 1]: 1 for those that count."""
    parts = []
    for each in (inputs[path] for path in own.fields + own.links):
        shape = tf.shape(each)[0], tf.shape(each)[1], math.prod(each.shape[2:])
        parts.append(tf.reshape(tf.cast(each, dtype), shape))
    rows = tf.concat(parts, 2)
    is_present = tf.range(tf.shape(rows)[1])[None, :, None] < inputs[own.size][:, None, None]
    return [rows, tf.cast(is_present, dtype)]
