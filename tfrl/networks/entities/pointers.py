"""The head that gives each entity a logit, or under DQN a Q-value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfrl.networks.entities.encoder import Entities
from tfrl.networks.entities.layered import Layered, flat, ops_for, shaped_like
from tfrl.networks.layers.encoders import built
from tfrl.networks.model import NetworkParts
from tfrl.spaces.actions import ActionSpec
from tfrl.system.lazy import tf


def dense_outputs(actions: ActionSpec, size: int) -> int:
    """Of `size` outputs that begin with the options, how many the ordinary head gives."""
    return max(size - sum(each.action.sizes[0] for each in actions.named_pointers), 1)


class PointerHead(Layered):
    """Scores each entity from its embedding and the context, and puts that among the outputs."""

    def __init__(self, parts: NetworkParts, size: int, context_size: int, gain: float) -> None:
        """size: the number of outputs, which begin with one for each option."""
        pointers, width, make = parts.spec.actions.pointers, parts.config.entity_size, parts.make
        self._pointers = [(x.action.logits, x.entities.name, x.is_named) for x in pointers]
        self._size, self.layers = size, {}
        for index in range(len(pointers)):
            for name, inputs, scale in (
                ("entity", width, 1.0),
                ("context", context_size, 1.0),
                ("weights", context_size, gain),
            ):
                (self.layers[f"{name}_{index}"],) = built(
                    [make.dense(width, None, scale)], (inputs,)
                )

    def __call__(self, dense: Any, context: Any, embedded: Mapping[str, Entities]) -> Any:
        """[N, size]. dense [N, `dense_outputs`], from the ordinary head on context [N, F].

        An unnamed pointer adds to that head's outputs, since its action may be no index at all.
        """
        parts, done, taken = [], 0, 0
        for index, (options, name, is_named) in enumerate(self._pointers):
            count, gap = options.stop - options.start, options.start - done
            parts.append(dense[:, taken : taken + gap])
            scores = _fitted(self._scores(index, context, embedded[name]), count)
            taken, done = taken + gap, options.stop
            if not is_named:
                scores, taken = scores + dense[:, taken : taken + count], taken + count
            parts.append(scores)
        parts.append(dense[:, taken : taken + self._size - done])
        if dense.shape[0] is None:  # Empty tensors trip up an export's converters.
            parts = [each for each in parts if each.shape[1]]
        return ops_for(dense).concat(parts, 1)

    def _scores(self, index: int, context: Any, entities: Entities) -> Any:
        """[N, entities]; 0 for padding. The context also weighs the hidden units, which lets it
        compare an entity with what it holds.
        """
        ops, features = ops_for(context), entities.features
        own = shaped_like(self.layers[f"entity_{index}"](flat(features)), features)
        shift, weights = (self.layers[f"{k}_{index}"](context) for k in ("context", "weights"))
        hidden = ops.maximum(own + ops.expand_dims(shift, 1), 0)
        is_present = ops.squeeze(entities.is_present, 2)
        return ops.reduce_sum(hidden * ops.expand_dims(weights, 1), 2) * is_present


def _fitted(scores: Any, count: int) -> Any:
    """Scores [N, entities], cut or filled up to [N, count]."""
    if scores.shape[1] is None:
        return tf.reshape(tf.pad(scores, [[0, 0], [0, count]])[:, :count], (-1, count))
    ops, (rows, capacity) = ops_for(scores), scores.shape
    if capacity >= count:
        return scores[:, :count]
    return ops.concat([scores, ops.zeros((rows, count - capacity), scores.dtype)], 1)
