"""The layers of one declared estimator: what reads the observation, a core, and the body."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.environment.groups import Group
from tfrl.networks.entities.pointers import PointerHead, dense_outputs
from tfrl.networks.estimators.declaration import Estimator
from tfrl.networks.estimators.hyperspherical import HypersphericalBody
from tfrl.networks.layers.encoders import HeadInput, Layers, NormalizedDense, built
from tfrl.networks.layers.recurrent import RecurrentCore
from tfrl.networks.layers.tower import Tower
from tfrl.networks.model import NetworkInputs, NetworkParts
from tfrl.networks.numpy_policy import ArrayFunction, numpy_dense
from tfrl.system.lazy import tf

_JOINT_LAYER_WIDTH = 256


class DenseBody:
    """Hidden layers and a linear head."""

    def __init__(
        self, parts: NetworkParts, estimator: Estimator, width: int, sizes: tuple[int, ...]
    ) -> None:
        make, activation, kind = parts.make, parts.plan.activation, estimator.normalization
        self.hidden: Layers = [
            make.dense(each, activation)
            if kind == "none"
            else NormalizedDense(make, each, activation, kind)
            for each in sizes
        ]
        actions, size = parts.spec.actions, estimator.size
        has_pointers = estimator.has_options and actions.pointers
        own = dense_outputs(actions, size) if has_pointers else size
        self.head = make.dense(own, None, estimator.gain)
        built([*self.hidden, self.head], (width,))
        self.pointers = None
        if has_pointers:
            self.pointers = PointerHead(parts, size, (width, *sizes)[-1], estimator.gain)

    def __call__(
        self, features: tf.Tensor, batch_moments: bool, is_counted: tf.Tensor | None
    ) -> list[tf.Tensor]:
        """The input [N, F], then each layer's output. is_counted: the rows of batch moments."""
        found = [features]
        for layer in self.hidden:
            options = (batch_moments, is_counted) if isinstance(layer, NormalizedDense) else ()
            found.append(layer(found[-1], *options))
        return [*found, self.head(found[-1])]

    def in_numpy(self) -> Callable[..., np.ndarray]:
        """It takes the features and, if it has pointers, the embeddings of the entities."""
        if not self.pointers:
            return numpy_dense([*self.hidden, self.head])
        parts = numpy_dense(self.hidden), numpy_dense([self.head])
        return functools.partial(_with_pointers, *parts, self.pointers.in_numpy(numpy_dense))


def _with_pointers(
    hidden: ArrayFunction, head: ArrayFunction, pointers: PointerHead, x: np.ndarray, embedded: Any
) -> np.ndarray:
    return pointers(head(x := hidden(x)), x, embedded)


class EstimatorLayers:
    """Vectors go straight to the body, since goals and actions matter only beside the state.
    Images, sets and a user's layer get a tower first. Either also bypasses any recurrent core.
    """

    def __init__(self, parts: NetworkParts, estimator: Estimator, holds_core: bool) -> None:
        plan, config, sizes = parts.plan, parts.config, parts.plan.hidden_sizes
        unseen = [each.head.name for each in plan.state_heads if estimator.side == "actor"]
        inputs = {name: each for name, each in parts.inputs.items() if name not in unseen}
        self.head_names, self.columns = list(inputs), _columns_seen(estimator.group, inputs)
        self.tower = self.core = None
        if plan.is_dense:
            width = sum(each.shape[0] for each in inputs.values())
            width = width if self.columns is None else len(self.columns)
        else:
            encoded = 0 if plan.user_layer else 1
            encoders = parts._replace(
                config=dataclasses.replace(config, network_has_internal_state=False),
                plan=dataclasses.replace(plan, hidden_sizes=sizes[:encoded]),
                inputs=inputs,
            )
            self.tower = Tower(encoders, None, 0)
            least = (_JOINT_LAYER_WIDTH,) * bool(estimator.action_size or estimator.has_joint_layer)
            width, sizes = self.tower.width, sizes[encoded:] or least
        width += parts.spec.context.history_size
        if config.network_has_internal_state:
            if holds_core:
                size = config.recurrent_size
                self.core = RecurrentCore(config.recurrent_cell, width, size, parts.make)
            width += config.recurrent_size
        width += estimator.action_size
        self.body: DenseBody | HypersphericalBody = (
            HypersphericalBody(parts, width, estimator.has_excess)
            if estimator.normalization == "hyperspherical"
            else DenseBody(parts, estimator, width, sizes)
        )

    @property
    def pointers(self) -> PointerHead | None:
        return self.body.pointers if isinstance(self.body, DenseBody) else None

    @property
    def blocks(self) -> dict[str, Layers]:
        """The layers by their names in checkpoints."""
        body, blocks = self.body, self.tower.blocks if self.tower else {}
        if isinstance(body, HypersphericalBody):
            blocks["hyperspherical"] = [body]
        elif self.tower:
            blocks |= {"hidden": body.hidden, "head": [body.head]}
        else:
            blocks = {"encoder_0": body.hidden[:1], "hidden": body.hidden[1:], "head": [body.head]}
        blocks["pointers"] = [self.pointers] if self.pointers else []
        blocks["core"] = [self.core.cell] if self.core else []
        return {name: layers for name, layers in blocks.items() if layers}

    def read(self, prepared: NetworkInputs) -> list[tf.Tensor]:
        """What it sees of each observation, in parts [N, ...] that are still to be joined."""
        if self.tower:
            seen = self.tower.encode(prepared)
        else:
            seen = tf.concat([prepared.heads[name] for name in self.head_names], axis=1)
            seen = seen if self.columns is None else tf.gather(seen, self.columns, axis=1)
        return [seen] if prepared.history is None else [seen, prepared.history]

    def share(self, other: EstimatorLayers, blocks: tuple[str, ...]) -> None:
        """Uses the other's layers for these blocks, as `Tower.share` does."""
        if "core" in blocks:
            self.core = other.core
        if self.tower and other.tower:
            self.tower.share(other.tower, blocks)
        if isinstance(self.body, DenseBody) and isinstance(other.body, DenseBody):
            for index, layer in enumerate(other.body.hidden):
                if ("hidden" if index or self.tower else "encoder") in blocks:
                    self.body.hidden[index] = layer


def _columns_seen(group: Group | None, inputs: dict[str, HeadInput]) -> np.ndarray | None:
    """The features that the group sees, among all heads' concatenated ones. None is all."""
    if group is None or all(each.all() for each in group.entries.values()):
        return None
    seen = [
        group.entries[name][head.entries if head.plan.head.kind == "category" else ...]
        for name, head in inputs.items()
    ]
    return np.flatnonzero(np.concatenate(seen))
