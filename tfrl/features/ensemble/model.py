"""The ensemble's model, and the blocks that its members share."""

from __future__ import annotations

import collections
import functools
from typing import Any

import numpy as np
from optree import tree_map

from tfrl.features.ensemble.config import EnsembleConfig
from tfrl.networks.layers.encoders import Layers
from tfrl.networks.model import (
    ModelOutputs,
    NetworkInputs,
    NetworkParts,
    NumpyModel,
    PolicyModel,
)
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf


class EnsembleModel(PolicyModel):
    """A model for each member. The first is the parent, and the others are siblings."""

    def __init__(self, config: EnsembleConfig, parts: NetworkParts) -> None:
        self.parts, self._context = parts, parts.spec.context
        self._members = [parts.make_policy(parts) for _ in config.ensemble_repeats]
        shared = config.share_with_parent, config.share_with_siblings
        for index, member in enumerate(self.members):
            for source, blocks in zip(self.members[:index], shared, strict=False):
                member.share(source, blocks)
        self.state_size = self.members[0].state_size
        self.owners = ["", *(f"_{index}" for index in range(1, len(self.members))), "_shared"]

    @property
    def members(self) -> list[PolicyModel]:
        return self._members

    def __call__(self, prepared: NetworkInputs, actor: bool, critic: bool) -> ModelOutputs:
        # Shapes are static, so every member sees every row. Only its own rows carry a gradient.
        result, *others = (member(prepared, actor, critic) for member in self.members)
        for owns, own in zip(self.ownership({CONTEXT: prepared.context})[1:], others, strict=True):
            result = tree_map(functools.partial(tf.where, owns[..., None]), own, result)
        return result

    def ownership(self, observation: Observation) -> list[tf.Tensor]:
        member = self._context.member(observation[CONTEXT])[..., 0]
        return [tf.equal(member, index) for index in range(len(self.members))]

    def blocks(self) -> dict[str, Layers]:
        """The layers by name. Partitions are actor, actor_1, ..., actor_shared; critic alike."""
        users = collections.defaultdict(list)
        for index, member in enumerate(self.members):
            for layers in member.blocks().values():
                users[id(layers[0])].append(index)
        blocks = {}
        for member in self.members:
            for name, layers in member.blocks().items():
                side, _, block = name.partition("/")
                first, *others = users[id(layers[0])]
                group = "siblings" if first else "parent"
                owner = f"_shared/{group}" if others else self.owners[first]
                blocks[f"{side}{owner}/{block}"] = layers
        return blocks

    def in_numpy(self, critic: bool) -> NumpyModel:
        members = [member.in_numpy(critic) for member in self.members]
        return functools.partial(_run_members, members, self._context.history_size)

    def describe(self) -> list[str]:
        return self.members[0].describe()


def _run_members(
    members: list[NumpyModel], column: int, inputs: list[np.ndarray], context: Any, *others: Any
) -> list[np.ndarray]:
    """Each row's result from its acting member, whose index is in this column of the context."""
    result = members[0](inputs, context, *others)
    for index, member in enumerate(members[1:], 1):
        if (owns := context[:, column : column + 1] == index).any():
            own = member(inputs, context, *others)
            result = [np.where(owns, *pair) for pair in zip(own, result, strict=True)]
    return result
