"""Embeds each entity with one small network, relates them, and pools them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tfrl.networks.entities.layered import Layered, flat, ops_for, shaped_like, size_of
from tfrl.networks.layers.encoders import LayerMaker, built
from tfrl.networks.plan import HeadPlan
from tfrl.system.lazy import keras

ORDER_FEATURES = 5
MESSAGE_ROUNDS = 3


class Entities(NamedTuple):
    """N sets, padded to one capacity."""

    features: Any
    """[N, entities, F]"""
    is_present: Any
    """[N, entities, 1]: 1, or 0 for padding."""
    edges: Any = None
    """A graph's, [N, edges, F]. The last feature is 1, or 0 for padding."""
    links: Any = None
    """Int32 [N, edges, 2]: each edge's source and target."""


class SetEncoder(Layered):
    """No weight depends on the number of entities, and padding changes nothing."""

    def __init__(
        self, plan: HeadPlan, sizes: list[int], summary: keras.Layer, make: LayerMaker
    ) -> None:
        """sizes: the features of a node, and of any edge. summary: maps the pooled entities."""
        assert plan.head.entities is not None
        self.units = width = plan.entity_size
        order, is_graph = ORDER_FEATURES * plan.head.entities.is_ordered, len(sizes) > 1
        self.layers = {"summary": built([summary], (2 * width + 1,))[0]}

        def add(
            name: str, inputs: int, outputs: int, activation: str | None, **gain: float
        ) -> None:
            self.layers[name] = built([make.dense(outputs, activation, **gain)], (inputs,))[0]

        add("first", sizes[0] + order + is_graph, width, "relu")
        if order:  # The order counts for nothing until learning finds a use for it.
            kernel = self.layers["first"].kernel
            kernel.assign(np.asarray(kernel) * (np.arange(len(kernel.numpy())) < sizes[0])[:, None])
        for index in range(MESSAGE_ROUNDS * is_graph):
            add(f"send_{index}", width, width, None, gain=1.0)
            add(f"edge_{index}", sizes[1] + 1, width, None, gain=1.0)
            add(f"receive_{index}", 2 * width, width, "relu", gain=1.0)
        if not is_graph:
            add("second", width, width, "relu")
            if plan.has_attention:
                add("attention", width, 3 * width, None, gain=1.0)
                add("related", 2 * width, width, "relu")

    def __call__(self, entities: Entities) -> Any:
        return self.pool(self.embed(entities))

    def embed(self, entities: Entities) -> Entities:
        """With features [N, entities, units] that are never negative, and 0 in padding."""
        if entities.links is not None:
            rows = self._pass_messages(entities)
        else:
            rows = self.layers["second"](self.layers["first"](flat(entities.features)))
            if "attention" in self.layers:
                rows = self._attend(rows, entities.is_present)
        is_present = entities.is_present
        return Entities(shaped_like(rows, is_present) * is_present, is_present)

    def pool(self, embedded: Entities) -> Any:
        """[N, width]: from the mean, the maximum and the count, which are 0 for an empty set."""
        ops, features = ops_for(embedded.features), embedded.features
        count = ops.reduce_sum(embedded.is_present, 1)
        mean = ops.reduce_sum(features, 1) / ops.maximum(count, 1)
        parts = [mean, ops.reduce_max(features, 1), ops.math.log(1 + count)]
        return self.layers["summary"](ops.concat(parts, 1))

    def _attend(self, rows: Any, is_present: Any) -> Any:
        """One head of attention among the entities of each set. rows [N * entities, units]."""
        ops, units = ops_for(rows), self.units
        joined = shaped_like(self.layers["attention"](rows), is_present)
        query, key, value = (joined[..., i * units : (i + 1) * units] for i in range(3))
        scores = query @ ops.transpose(key, (0, 2, 1)) * units**-0.5
        scores += (ops.transpose(is_present, (0, 2, 1)) - 1) * 1e9
        weights = ops.exp(scores - ops.reduce_max(scores, 2, keepdims=True))
        heard = weights @ value / ops.reduce_sum(weights, 2, keepdims=True)
        return self.layers["related"](ops.concat([rows, flat(heard)], 1))

    def _pass_messages(self, graph: Entities) -> Any:
        """The nodes [N * nodes, units]. A message goes each way along an edge, and says which.

        A node takes the maximum of half of the channels and the mean of the rest, since a sum would
        grow with the graph.
        """
        ops, half = ops_for(graph.features), self.units // 2
        batch, nodes = size_of(graph.features, 0), size_of(graph.features, 1)
        links = flat(graph.links + ops.reshape(ops.range(batch) * nodes, (-1, 1, 1)))
        senders, receivers = (ops.concat([links[:, i], links[:, 1 - i]], 0) for i in range(2))
        forward = flat(graph.edges)
        backward = ops.concat([forward[:, :-1], -forward[:, -1:]], 1)
        edges = ops.concat([forward, backward], 0)
        has_edge = ops.abs(edges[:, -1:])
        degree = ops.math.unsorted_segment_sum(has_edge, receivers, batch * nodes)
        rows = self.layers["first"](ops.concat([flat(graph.features), ops.math.log(1 + degree)], 1))
        for index in range(MESSAGE_ROUNDS):
            sent = ops.gather(self.layers[f"send_{index}"](rows), senders, axis=0)
            sent = ops.maximum(sent + self.layers[f"edge_{index}"](edges), 0) * has_edge
            largest = ops.math.unsorted_segment_max(sent[:, :half], receivers, batch * nodes)
            total = ops.math.unsorted_segment_sum(sent[:, half:], receivers, batch * nodes)
            heard = [ops.maximum(largest, 0), total / ops.maximum(degree, 1)]
            rows = rows + self.layers[f"receive_{index}"](ops.concat([rows, *heard], 1))
        return rows
