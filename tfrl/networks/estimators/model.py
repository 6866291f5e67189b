"""The model of an algorithm's own networks, and the views that run it in a graph and in NumPy."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from optree import tree_map

from tfrl.networks.estimators.declaration import NUMPY, Declaration, Estimator
from tfrl.networks.estimators.hyperspherical import HypersphericalBody
from tfrl.networks.estimators.layers import DenseBody, EstimatorLayers
from tfrl.networks.layers.encoders import Layers
from tfrl.networks.model import (
    Features,
    ModelOutputs,
    NetworkInputs,
    NetworkParts,
    NumpyModel,
    Outputs,
    PolicyModel,
)
from tfrl.networks.numpy_policy import NumpyTower, numpy_cell
from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


class EstimatorModel(PolicyModel):
    """Builds the layers of a `Declaration`. Its recurrent state is its cores', side by side."""

    def __init__(self, declared: Declaration, parts: NetworkParts) -> None:
        self.declared, self.networks, self.parts = declared, declared.networks, parts
        self.layers = {
            name: EstimatorLayers(parts, each, holds_core=declared.core_owners[name] == name)
            for name, each in declared.estimators.items()
        }
        self.state_columns: dict[str, slice] = {}
        for name in declared.remembering:
            if core := self.layers[name].core:
                first, self.state_size = self.state_size, self.state_size + core.state_size
                self.state_columns[name] = slice(first, self.state_size)
        if parts.plan.state_heads and any(k.startswith("critic") for k in declared.acting):
            raise UserError("The policy runs a critic, so under --central_critic it could not act.")
        if self.state_size and any(declared.estimators[k].original for k in declared.valuing):
            raise UserError(
                "policy() and value() cannot run a target network with memory, since it keeps no "
                "state between decisions. Run its original."
            )
        self._copy_targets()

    def __call__(self, prepared: NetworkInputs, actor: bool, critic: bool) -> ModelOutputs:
        view = GraphView(self, prepared)
        flat = self.networks.policy(view)
        encoded, hidden = (tf.concat(list(each), 1) for each in zip(*view.features, strict=True))
        if view.mask is not None:
            logits, *numbers = self.parts.spec.actions.split_policy(flat)
            logits = tf.where(view.mask, logits, tf.constant(MASKED_LOGIT, logits.dtype))
            flat = tf.concat([logits, *numbers], 1) if numbers[0].shape[1] else logits
        policy = prepared.unflattened(flat)
        value = states = policy[..., :0]
        if critic:
            value = prepared.unflattened(self.networks.value(view, flat))
        if self.state_size:
            states = tf.concat([view.unrolled(name)[1] for name in self.state_columns], -1)
        features = Features(prepared.unflattened(encoded), prepared.unflattened(hidden))
        return Outputs(policy, value, states), features

    def blocks(self) -> dict[str, Layers]:
        return {
            f"{name}/{block}": layers
            for name, own in self.layers.items()
            for block, layers in own.blocks.items()
        }

    def acts_with(self, name: str) -> bool:
        acting = self.declared.acting
        needed = tuple(f"{each}/" for k in acting for each in (k, self.declared.core_owners[k]))
        return name.startswith(needed) or not name.startswith(("critic", "target"))

    def share(self, other: Any, blocks: tuple[str, ...]) -> None:
        for name, own in self.layers.items():
            if not self.declared.estimators[name].original:
                own.share(other.layers[name], blocks)
        self._copy_targets()

    def start_values_at(self, level: float) -> None:
        """Sets the bias of each critic that has one output, and of its target."""
        for name, each in self.declared.estimators.items():
            body = self.layers[name].body
            if each.side == "critic" and each.size == 1 and isinstance(body, DenseBody):
                body.head.bias.assign([level])

    def view(self, prepared: NetworkInputs) -> GraphView:
        return GraphView(self, prepared)

    def in_numpy(self, critic: bool) -> NumpyModel:
        return _NumpyEstimators(self, critic)

    def describe(self) -> list[str]:
        return [f"in {self.networks.description}"]

    def _copy_targets(self) -> None:
        pairs: list[tuple[Any, Any]] = []
        for name, each in self.declared.estimators.items():
            if each.original:
                copies, originals = self.layers[name].blocks, self.layers[each.original.name].blocks
                pairs += zip(_weights(copies), _weights(originals), strict=True)
        for target, original in pairs:
            target.assign(original)
            target.trainable = False
        self.target_pairs = pairs


def _weights(blocks: dict[str, Layers]) -> list[Any]:
    return [each for layers in blocks.values() for layer in layers for each in layer.weights]


class GraphView:
    """A `View` of observations [T, B] in a graph. Each core and encoder runs once for it."""

    ops = tf

    def __init__(self, model: EstimatorModel, prepared: NetworkInputs) -> None:
        self._model, self._prepared = model, prepared
        self._unrolled: dict[str, tuple[tf.Tensor, tf.Tensor]] = {}
        self._pick: Callable[[tf.Tensor], tf.Tensor] | None = None
        has_mask = prepared.mask is not None and model.parts.spec.mask_size
        self.mask = _rows(prepared.mask) if has_mask else None
        self.is_counted: tf.Tensor | None = None
        """Bool [N]: the rows that batch moments count. None is all."""
        self.features: list[Features] = []
        """Of each estimator that has been run, [N, ...]."""

    def excerpt(self, pick: Callable[[tf.Tensor], tf.Tensor], mask: tf.Tensor | None) -> GraphView:
        """The view of some rows, with the memory of those before them.

        pick: takes them, [K, M, ...], from any [T, B, ...]. mask: theirs.
        """
        part = copy.copy(self)
        part._pick, part.mask = pick, None if self.mask is None else _rows(mask)
        return part

    def run(self, estimator: Estimator, action: Any, batch_moments: bool) -> tf.Tensor:
        own = self._model.layers[estimator.name]
        *found, output = own.body(self._joined(estimator, action), batch_moments, self.is_counted)
        if own.tower and own.pointers:
            embedded = tree_map(self._picked, own.tower.embedded(self._prepared))
            output = own.pointers(output, found[-1], embedded)
        encoded = own.tower.encode(self._prepared) if own.tower else found[:2][-1]
        self.features.append(Features(encoded, found[-1]))
        return output

    def distribution(self, estimator: Estimator, action: Any) -> tuple[tf.Tensor, tf.Tensor]:
        body = self._model.layers[estimator.name].body
        if not isinstance(body, HypersphericalBody):
            raise UserError(f"{estimator.name} is not hyperspherical, so it has no distribution.")
        return body.distribution(self._joined(estimator, action))

    def unrolled(self, name: str) -> tuple[tf.Tensor, tf.Tensor]:
        """The outputs and the states, [T, B, ...], of the core that this estimator holds."""
        if name not in self._unrolled:
            model, prepared = self._model, self._prepared
            estimator, own = model.declared.estimators[name], model.layers[name]
            columns = model.state_columns[(estimator.original or estimator).name]
            given = prepared.with_state(columns.start, columns.stop - columns.start)
            seen = prepared.unflattened(tf.concat(own.read(prepared), 1))
            assert own.core is not None
            self._unrolled[name] = own.core.unroll(seen, *given.recurrence)
        return self._unrolled[name]

    def _joined(self, estimator: Estimator, action: Any) -> tf.Tensor:
        model, prepared = self._model, self._prepared
        parts = model.layers[estimator.name].read(prepared)
        if model.state_size:
            parts.append(_rows(self.unrolled(model.declared.core_owners[estimator.name])[0]))
        parts = [self._picked(each) for each in parts]
        return tf.concat(parts if action is None else [*parts, action], axis=1)

    def _picked(self, rows: tf.Tensor) -> tf.Tensor:
        """The excerpt's own, of rows [T * B, ...]."""
        if not self._pick:
            return rows
        return tf.reshape(self._pick(self._prepared.unflattened(rows)), (-1, *rows.shape[1:]))


def _rows(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, (-1, values.shape[-1]))


class _NumpyEstimators:
    """A NumPy copy of those estimators that acting needs."""

    def __init__(self, model: EstimatorModel, critic: bool) -> None:
        declared, layers, places = model.declared, model.layers, list(model.parts.inputs)
        needed = declared.valuing if critic else declared.acting
        self.networks, self.critic, self.core_owners = model.networks, critic, declared.core_owners
        self.history_size = model.parts.spec.context.history_size
        self.has_mask = bool(model.parts.spec.mask_size)
        self.bodies: dict[str, Any] = {name: layers[name].body.in_numpy() for name in needed}
        self.inputs = {
            name: ([places.index(head) for head in layers[name].head_names], layers[name].columns)
            for name in (*needed, *model.state_columns)
        }
        self.towers = {k: NumpyTower(tower) for k in self.inputs if (tower := layers[k].tower)}
        self.pointing = {name for name in needed if layers[name].pointers}
        self.cores = {
            name: (numpy_cell(core), core.size, columns)
            for name, columns in model.state_columns.items()
            if (core := layers[name].core)
        }

    def __call__(
        self, inputs: list[np.ndarray], context: Any, state: np.ndarray, mask: np.ndarray
    ) -> list[np.ndarray]:
        view = _NumpyView(self, inputs, context, state, mask)
        policy = self.networks.policy(view)
        if not self.critic:
            return [policy, view.state, view.state]
        legal = policy if view.mask is None else ActionSpec.masked(policy, mask)
        return [policy, self.networks.value(view, legal), view.state]


class _NumpyView:
    """A `View` of one decision in each of N environments. `state` is the one after it."""

    ops = NUMPY

    def __init__(
        self, model: _NumpyEstimators, inputs: list[Any], context: Any, state: Any, mask: Any
    ) -> None:
        self._model, self._heads, size = model, inputs, model.history_size
        self._history = [context[:, :size].astype(inputs[0].dtype)] if size else []
        self.mask = mask if model.has_mask and mask.size else None
        self._encoded: dict[str, Any] = {}
        self._remembered, states = {}, []
        for name, (cell, width, columns) in model.cores.items():
            states.append(cell(_joined(self._read(name)), state[:, columns]))
            self._remembered[name] = states[-1][:, :width]
        self.state = _joined(states) if states else state

    def run(self, estimator: Estimator, action: Any, batch_moments: bool) -> np.ndarray:
        model, parts = self._model, self._read(estimator.name)
        if self._remembered:
            parts.append(self._remembered[model.core_owners[estimator.name]])
        features = _joined(parts if action is None else [*parts, action])
        if estimator.name in model.pointing:
            return model.bodies[estimator.name](features, self._encoded[estimator.name][1])
        return model.bodies[estimator.name](features)

    def _read(self, name: str) -> list[np.ndarray]:
        places, columns = self._model.inputs[name]
        heads = [self._heads[each] for each in places]
        if tower := self._model.towers.get(name):
            if name not in self._encoded:
                self._encoded[name] = tower.encode(heads)
            return [self._encoded[name][0], *self._history]
        seen = _joined(heads)
        return [seen if columns is None else seen[:, columns], *self._history]


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
