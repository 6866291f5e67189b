"""The model of a roster with several policies: a model for each, on its own spaces."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from tfrl.environment.multi_agent.turns import TURN, Turn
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
from tfrl.networks.plan import plan_network
from tfrl.spaces.observations import Observation
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


class SeveralPolicies(PolicyModel):
    """Its policy vector is the joint one. A row's value and state are its own policy's."""

    def __init__(self, parts: NetworkParts) -> None:
        assert parts.spec.roster is not None
        self._roster = roster = parts.spec.roster
        self.parts, self._input_names = parts, list(parts.inputs)
        self._members: list[PolicyModel] = []
        for index in range(len(roster.policies)):
            spec, inputs = parts.spec.of_policy(index), roster.own_heads(index, parts.inputs)
            plan = plan_network(parts.config, spec.observations)
            own = parts._replace(spec=spec, plan=plan, inputs=inputs)
            self._members.append(parts.make_policy(own))
        if any(modes.has_statistics for _, modes, _ in parts.make.user_layers):
            raise UserError(
                f"--network_configuration={parts.plan.user_layer} keeps statistics of each batch, "
                "where several policies' rows would be mixed. Use LayerNormalization."
            )
        self.state_size = max(each.state_size for each in self.members)
        self.owners = ["", *(f"_{index}" for index in range(1, len(self.members))), "_shared"]
        self._policy_of_head = {
            roster.joint_name(index, head.name): index
            for index, policy in enumerate(roster.policies)
            for head in policy.observations.heads
        }

    @property
    def members(self) -> list[PolicyModel]:
        return self._members

    def __call__(self, prepared: NetworkInputs, actor: bool, critic: bool) -> ModelOutputs:
        # Shapes are static, so every policy sees every row. Only its own rows carry a gradient.
        ran = [m(self.inputs_of(i, prepared), actor, critic) for i, m in enumerate(self.members)]
        outputs, features = zip(*ran, strict=True)
        owned = [each[..., None] for each in self.ownership({TURN: prepared.context})]

        def chosen(values: list[tf.Tensor]) -> tf.Tensor:
            width = max(each.shape[-1] for each in values)
            padded = [tf.pad(x, [[0, 0], [0, 0], [0, width - x.shape[-1]]]) for x in values]
            return tf.add_n([tf.where(owns, x, 0) for owns, x in zip(owned, padded, strict=True)])

        policies, values, states = map(list, zip(*outputs, strict=True))
        splitters = [each.parts.spec.actions.split_policy for each in self.members]
        policy = _joined(splitters, policies, tf) if actor else policies[0]
        joint = Outputs(policy, chosen(values), chosen(states))
        return joint, Features._make(chosen(list(each)) for each in zip(*features, strict=True))

    def ownership(self, observation: Observation) -> list[tf.Tensor]:
        policy = observation[TURN][..., int(Turn.POLICY)]
        return [tf.equal(policy, index) for index in range(len(self.members))]

    def rows_with(self, head: str, observation: Observation) -> tf.Tensor | None:
        index = self._policy_of_head.get(head)
        return None if index is None else self.ownership(observation)[index]

    def of_policy(self, index: int) -> tuple[PolicyModel, NetworkParts]:
        return self.members[index].of_policy(0)

    def acts_with(self, name: str) -> bool:
        return self.members[0].acts_with(re.sub(r"^(\w+)_\d+/", r"\1/", name))

    def columns_of(self, member: int) -> tuple[slice, ...]:
        return self._roster.columns[member]

    def blocks(self) -> dict[str, Layers]:
        """The layers by name. Partitions are actor, actor_1, ...; critic alike."""
        return {
            name.replace("/", f"{owner}/", 1): layers
            for member, owner in zip(self.members, self.owners, strict=False)
            for name, layers in member.blocks().items()
        }

    def in_numpy(self, critic: bool) -> NumpyModel:
        members = []
        for index, member in enumerate(self.members):
            places = map(self._input_names.index, self._roster.head_names(index).values())
            members.append(_NumpyMember(member, critic, list(places), self.columns_of(index)[2]))
        return functools.partial(_run_in_numpy, members)

    def describe(self) -> list[str]:
        lines = [f"{len(self.members)} policies"]
        for policy, member in zip(self._roster.policies, self.members, strict=True):
            summary, *details = member.describe()
            lines += [f"{policy.name}: {summary}", *(f"  {each}" for each in details)]
        return lines

    def inputs_of(self, member: int, prepared: NetworkInputs) -> NetworkInputs:
        model, roster, mask = self.members[member], self._roster, prepared.mask
        if mask is not None:
            mask = mask[..., roster.columns[member].logits] if mask.shape[-1] else None
        own = prepared._replace(heads=roster.own_heads(member, prepared.heads), mask=mask)
        if prepared.history is not None:
            own = own._replace(history=model.parts.spec.context.history(prepared.history))
        return own.with_state(0, model.state_size)


def _joined(splitters: list[Any], policies: list[Any], ops: Any) -> Any:
    """The joint policy vector: everyone's logits, then their means, then their deviations."""
    parts = [split(policy) for split, policy in zip(splitters, policies, strict=True)]
    return ops.concat([each for kind in zip(*parts, strict=True) for each in kind], axis=-1)


class _NumpyMember:
    def __init__(self, member: PolicyModel, critic: bool, inputs: list[int], logits: slice) -> None:
        """inputs and logits: the places of its own heads and options among the joint ones."""
        self.model, self.inputs, self.logits = member.in_numpy(critic), inputs, logits
        self.actions, self.state_size = member.parts.spec.actions, member.state_size
        self.value_size = member.parts.value_head_count if critic else 0


def _run_in_numpy(
    members: list[_NumpyMember], inputs: list[np.ndarray], turn: Any, state: np.ndarray, mask: Any
) -> list[np.ndarray]:
    """Runs the policies that have a row. The others' parts of a row are zeros."""
    rows, policies, following = len(state), [], np.zeros_like(state)
    value = np.zeros((rows, members[0].value_size), state.dtype)
    for index, member in enumerate(members):
        actions, size = member.actions, member.state_size
        width = actions.logit_count + 2 * actions.number_count
        policies.append(np.zeros((rows, width), value.dtype))
        if (owns := turn[:, Turn.POLICY, None] == index).any():
            seen = [inputs[i] for i in member.inputs]
            own = member.model(seen, turn, state[:, :size], mask[:, member.logits])
            for joint, result in zip((policies[-1], value, following[:, :size]), own, strict=True):
                if joint.size:
                    np.copyto(joint, result, where=owns)
    splitters = [each.actions.split_policy for each in members]
    return [_joined(splitters, policies, np), value, following]
