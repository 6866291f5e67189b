"""Preprocesses a set. One normaliser serves all of its entities."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.config.network import NormalizerConfig
from tfrl.networks.entities.encoder import ORDER_FEATURES, Entities, SetEncoder
from tfrl.networks.entities.layered import flat, ops_for
from tfrl.networks.layers.encoders import HeadInput, LayerMaker, Layers
from tfrl.networks.moments import Moments, RunningMoments, moments_of
from tfrl.networks.plan import HeadPlan
from tfrl.networks.variables import value_of
from tfrl.spaces.entities import EntityLayout, Table
from tfrl.spaces.padding import padded
from tfrl.system.lazy import tf

_ORDER_SCALE = 0.2
"""Adam moves useless weights too. Small inputs keep that drift from deciding among entities."""

Scaling = tuple[Any, Any, float] | None
"""The mean and the scale of the nodes' columns and then the edges', and the clip."""


def make_input(plan: HeadPlan, config: NormalizerConfig, dtype: str) -> HeadInput:
    return (EntityInput if plan.head.entities else HeadInput)(plan, config, dtype)


class EntityInput(HeadInput):
    """Takes a padded set [..., capacity, columns], or an export's tables, and gives `Entities`."""

    def __init__(self, plan: HeadPlan, config: NormalizerConfig, dtype: str) -> None:
        super().__init__(plan, config, dtype)
        assert plan.head.entities is not None
        self.layout = plan.head.entities
        self.shape = (sum(each.width for each in self.layout.tables),)
        self.moments = RunningMoments(*self.shape) if config.normalize_observations else None

    def __call__(self, values: Any) -> Any:
        return _entities(self.layout, self._scaling(tf.convert_to_tensor), self._tables(values))

    def in_numpy(self) -> Callable[[np.ndarray], Any]:
        """The same, from cells [N, ...]."""
        return functools.partial(_from_cells, self.layout, self._scaling(value_of))

    def batch_moments(self, values: tf.Tensor, is_live: tf.Tensor) -> Moments:
        """Nodes and edges have their own columns, and both count by the number of nodes."""
        found = []
        for table, rows in zip(self.layout.tables, self._tables(values), strict=True):
            counts = (rows[..., -1] > 0) & is_live[:, None]
            found.append(moments_of(flat(rows)[:, : table.width], tf.reshape(counts, [-1])))
        _, means, variances = zip(*found, strict=True)
        return Moments(found[0].count, tf.concat(means, 0), tf.concat(variances, 0))

    def make_encoder(self, width: int, activation: str, make: LayerMaker) -> Layers:
        sizes = [_feature_count(each) for each in self.layout.tables]
        return [SetEncoder(self.plan, sizes, make.dense(width, activation), make)]

    def _tables(self, values: Any) -> list[tf.Tensor]:
        if isinstance(values, list):
            return [tf.squeeze(each, 0) for each in values]
        return _unpacked(self.layout, tf.reshape(values, (-1, *values.shape[-2:])))

    def _scaling(self, read: Callable[[Any], Any]) -> Scaling:
        if self.moments is None:
            return None
        mean, variance = read(self.moments.mean), read(self.moments.variance)
        cast, scale = ops_for(mean).cast, (variance + self.variance_floor) ** -0.5
        return cast(mean, self.dtype), cast(scale, self.dtype), self.clip


def _feature_count(table: Table) -> int:
    return table.width + sum(len(each) - 1 for each in table.categories.values())


def _from_cells(layout: EntityLayout, scaling: Scaling, cells: np.ndarray) -> Entities:
    return _entities(layout, scaling, _unpacked(layout, padded(layout, cells)))


def _unpacked(layout: EntityLayout, values: Any) -> list[Any]:
    """Each table [N, capacity, columns + 1], from values [N, ...] as `padding` lays them out."""
    if not layout.edges:
        return [values]
    nodes, edges = values[..., : layout.nodes.width + 1], values[..., layout.nodes.width + 1 :]
    return [nodes, ops_for(values).reshape(edges, (values.shape[0], -1, layout.edges.columns + 1))]


def _entities(layout: EntityLayout, scaling: Scaling, tables: list[Any]) -> Entities:
    ops, place = ops_for(tables[0]), tables[0][..., -1:]
    features, is_present = _features(layout.nodes, tables[0], scaling, 0), ops.minimum(place, 1)
    if layout.is_ordered:
        features += _order_features(place, ops.reduce_sum(is_present, 1, keepdims=True))
    entities = Entities(ops.concat(features, -1), is_present)
    if not layout.edges:
        return entities
    edges, has_edge = tables[1], ops.minimum(tables[1][..., -1:], 1)
    features = [*_features(layout.edges, edges, scaling, layout.nodes.width), has_edge]
    links = ops.cast(edges[..., -3:-1], "int32")
    return entities._replace(edges=ops.concat(features, -1), links=links)


def _features(table: Table, rows: Any, scaling: Scaling, first: int) -> list[Any]:
    """Standardised numbers, then one-hot categories. first: the table's place in `scaling`."""
    ops, found = ops_for(rows), []
    if numbers := [each for each in range(table.width) if each not in table.categories]:
        values = rows[..., : table.width]
        if scaling:
            mean, scale = (each[first : first + table.width] for each in scaling[:2])
            values = ops.minimum(ops.maximum((values - mean) * scale, -scaling[2]), scaling[2])
        found.append(ops.gather(values, numbers, axis=2) if table.categories else values)
    for column, known in table.categories.items():
        is_on = ops.equal(rows[..., column : column + 1], list(map(float, known)))
        found.append(ops.cast(is_on, rows.dtype))
    return found


def _order_features(place: Any, count: Any) -> list[Any]:
    """Each [N, entities, 1]. They keep their range however long the sequence is."""
    ops = ops_for(place)
    ends = ops.maximum(place, 1), ops.maximum(count + 1 - place, 1)
    found = [1 / each for each in ends] + [ops.maximum(2 - each, 0) for each in ends]
    found.append(place / ops.maximum(count, 1))
    assert len(found) == ORDER_FEATURES
    return [_ORDER_SCALE * each for each in found]
