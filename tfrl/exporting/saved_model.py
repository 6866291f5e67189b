"""The greedy policy as a SavedModel. docs/export.md describes its signature."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.agents.agent import Agent
from tfrl.spaces.actions import Action
from tfrl.spaces.nesting import LeafPath, leaves
from tfrl.spaces.observations import MASK_KEY, Observation
from tfrl.system.lazy import tf

Tensors = dict[str, Any]


def can_restore_variables(folder: Path) -> bool:
    """Whether TensorFlow would find a model's variables there. It reads the path as a pattern."""
    return not {"[", "\\"} & set(folder.as_posix())


def save_model(agent: Agent, folder: Path, frozen: bool = False) -> dict[str, dict[str, Any]]:
    """Writes the agent's greedy policy to `folder`. Returns a description of inputs and outputs.

    frozen: the weights become constants, so that the model loads from any path.
    """
    policy = _GreedyPolicy(agent)
    act = tf.function(lambda **inputs: policy.act(inputs), autograph=False)
    signature = act.get_concrete_function(**policy.inputs)
    if frozen:
        _save_frozen(signature, folder)
    else:
        root = tf.Module()
        root.weights = [each.value for each in agent.network.variables.values()]
        root.act = act
        tf.saved_model.save(root, str(folder), {"serving_default": signature})

    def describe(tensors: Any) -> dict[str, Any]:
        return {
            name: {"dtype": each.dtype.name, "shape": each.shape.as_list()}
            | ({"path": policy.paths[name]} if policy.paths.get(name) else {})
            for name, each in tensors.items()
        }

    return {"inputs": describe(policy.inputs), "outputs": describe(signature.structured_outputs)}


def _save_frozen(signature: Any, folder: Path) -> None:
    """Saves in TensorFlow 1's layout, the only one that loads without reading a checkpoint."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    frozen = convert_variables_to_constants_v2(signature, lower_control_flow=False)
    inputs = {each.op.name: each for each in frozen.inputs}
    outputs = dict(zip(sorted(signature.structured_outputs), frozen.outputs, strict=True))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(frozen.graph.as_graph_def(), name="")
        tf.compat.v1.saved_model.simple_save(session, str(folder), inputs, outputs)


class _GreedyPolicy:
    """The exported computation, from raw observations to decoded actions, with explicit state."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._spec, network = agent, agent.spec, agent.network
        observations = agent.spec.observations
        self._dtype = tf.as_dtype(network.dtype)
        self._input_names = _names("observation", (head.path for head in observations.heads))
        self._output_names = _names("action", (head.path for head in agent.spec.actions.heads))
        self.paths = {
            v: k for names in (self._input_names, self._output_names) for k, v in names.items()
        }
        declared: dict[LeafPath, Any] = dict(leaves(observations.space))
        shapes = {
            self._input_names[head.path]: (head.frame_shape, declared[head.path].dtype)
            for head in observations.heads
        }
        # The state vector: recurrent state, context, an "episode has begun" flag, frame stacks.
        stacks = [head.size for head in observations.heads] * (observations.frame_stack > 1)
        context_size = agent.spec.context.size
        self._state_parts = [network.state_size, context_size, int(bool(stacks or context_size))]
        self._state_parts += stacks
        if context_size:
            shapes["reward"] = (), self._dtype
        if sum(self._state_parts):
            shapes["state"] = (sum(self._state_parts),), self._dtype
        if agent.spec.mask_size:
            shapes[MASK_KEY] = (agent.spec.mask_size,), tf.bool
        self.inputs = {
            name: tf.TensorSpec((None, *shape), dtype, name)
            for name, (shape, dtype) in shapes.items()
        }

    def act(self, inputs: Tensors) -> Tensors:
        """Acts on inputs [B, ...], one row at a time, since the network has static shapes."""
        one_row = {name: tf.TensorSpec(v.shape[1:], v.dtype) for name, v in inputs.items()}
        decide = tf.function(self._decide, autograph=False).get_concrete_function(one_row)
        outputs = {k: tf.TensorSpec(v.shape, v.dtype) for k, v in decide.structured_outputs.items()}
        with tf.control_dependencies(self._checks(inputs)):
            checked = {name: tf.identity(each) for name, each in inputs.items()}
        return tf.map_fn(decide, checked, fn_output_signature=outputs)

    def _checks(self, inputs: Tensors) -> list[tf.Operation]:
        checks = []
        rows = tf.shape(next(iter(inputs.values())))[0]
        for name, each in inputs.items():
            shape = [rows, *self.inputs[name].shape[1:]]
            fits = tf.reduce_all(tf.equal(tf.shape(each), shape))
            checks.append(
                tf.Assert(fits, [f"For one batch size in all inputs, {name} must be", shape])
            )
            if each.dtype.is_floating:
                is_finite = tf.reduce_all(tf.math.is_finite(each))
                checks.append(tf.Assert(is_finite, [f"{name} is NaN or infinite."]))
        for head in self._spec.observations.heads:
            if head.kind != "number":
                name = self._input_names[head.path]
                values = tf.reshape(tf.cast(inputs[name], tf.int64), (rows, -1))
                low, high = (
                    x.ravel()[: math.prod(head.frame_shape)] for x in (head.low, head.high)
                )
                is_known = tf.reduce_all((values >= low) & (values <= high))
                checks.append(tf.Assert(is_known, [f"{name} has an unknown category."]))
        if MASK_KEY in inputs:
            choices = tf.split(inputs[MASK_KEY], self._spec.actions.choice_sizes, axis=1)
            is_open = tf.reduce_all([tf.reduce_any(each, 1) for each in choices])
            checks.append(tf.Assert(is_open, [f"{MASK_KEY} forbids every option of a choice."]))
        return checks

    def _decide(self, row: Tensors) -> Tensors:
        row = {name: each[None] for name, each in row.items()}
        state = row.get("state", tf.zeros((1, 0), self._dtype))
        memory, context, begun, *stacks = tf.split(state, self._state_parts, axis=1)
        rules, frames = self._spec.context, self._observe(row, begun, stacks)
        if rules.size:
            before, after = context, rules.with_reward(context, row["reward"][:, None], tf)
            context = tf.where(begun > 0, after, rules.first)
            if rules.has_members:
                memory *= tf.cast(~rules.has_switched(before, after)[:, None], self._dtype)
        mask = row.get(MASK_KEY, tf.zeros((1, 0), tf.bool))
        policy, value, memory = self._agent.forward(
            rules.add_to(frames, context), mask, memory, True
        )
        outputs = self._decode(self._agent.greedy(policy))
        taken = [tf.cast(tf.reshape(each, (1, -1)), self._dtype) for each in outputs.values()]
        outputs["value"] = value[:, 0] * self._agent.network.reward_scale()
        if rules.has_members:
            member = tf.cast(rules.member(context)[:, 0], tf.int32)
            outputs["repeat"] = tf.gather(self._spec.config.repeats, member)
        if "state" in row:
            kept = frames.values() if stacks else ()
            flat = [tf.reshape(tf.cast(each, self._dtype), (1, -1)) for each in kept]
            parts = [memory, rules.with_action(context, taken, tf), tf.ones_like(begun), *flat]
            outputs["next_state"] = tf.concat(parts, axis=1)
        return {name: each[0] for name, each in outputs.items()}

    def _observe(self, row: Tensors, begun: tf.Tensor, stacks: list[tf.Tensor]) -> Observation:
        """Casts the observation and stacks its frames, as `ObservationSpec.stack` does."""
        observation = {}
        for index, head in enumerate(self._spec.observations.heads):
            seen = tf.cast(row[self._input_names[head.path]], head.dtype)
            if stacks:
                earlier = tf.cast(tf.reshape(stacks[index], (1, *head.shape)), head.dtype)
                kept = tf.where(begun[0, 0] > 0, earlier[:, 1:], seen[:, None])
                seen = tf.concat([kept, seen[:, None]], axis=1)
            observation[head.name] = seen
        return observation

    def _decode(self, action: Action) -> Tensors:
        """Decodes the action in the dtypes that `ActionSpec.decode` uses, so both round alike."""
        wide = Action(tf.cast(action.choices, np.int64), tf.cast(action.numbers, np.float64))
        return {
            self._output_names[head.path]: tf.reshape(
                tf.cast(head.decode(wide, tf), head.space.dtype), (1, *head.space.shape)
            )
            for head in self._spec.actions.heads
        }


def _names(root: str, paths: Iterable[LeafPath]) -> dict[LeafPath, str]:
    """Unique tensor names for the paths, valid both as keyword arguments and in graphs."""
    names: dict[LeafPath, str] = {}
    for path in paths:
        name = re.sub(r"[^a-z0-9]", "_", "_".join([root, *map(str, path)]).lower())
        while name in (*names.values(), MASK_KEY):
            name += "_"
        names[path] = name
    return names
