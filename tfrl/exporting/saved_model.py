"""The greedy policy as a TensorFlow SavedModel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.exporting.greedy_policy import GreedyPolicy, Tensors
from tfrl.exporting.model_format import (
    Arrays,
    ModelFormat,
    Signature,
    traced,
    with_constant_weights,
)
from tfrl.system.lazy import tf


def can_restore_variables(folder: Path) -> bool:
    """Whether TensorFlow would find a model's variables there. It reads the path as a pattern."""
    return not {"[", "\\"} & set(folder.as_posix())


@dataclass(frozen=True)
class SavedModel(ModelFormat):
    title = "TensorFlow"
    files = ("saved_model.pb", "fingerprint.pb", "variables", "assets")

    is_frozen: bool = False
    """The weights become constants, so that the model loads from any path."""
    row_by_row: bool = False

    def write(self, agent: Agent, folder: Path) -> Signature:
        policy = GreedyPolicy(agent, np.dtype)
        act, signature = traced(lambda inputs: self._act(policy, inputs), policy)
        if self.is_frozen:
            _save_frozen(signature, folder)
        else:
            root = tf.Module()
            root.weights = [each.value for each in agent.network.variables.values()]
            root.act = act
            tf.saved_model.save(root, str(folder), {"serving_default": signature})
        return policy.describe(signature.structured_outputs)

    def load(self, folder: Path) -> Callable[[Arrays], Arrays]:
        model = tf.saved_model.load(str(folder))

        def run(inputs: Arrays) -> Arrays:
            tensors = {name: tf.constant(each) for name, each in inputs.items()}
            return {k: v.numpy() for k, v in model.signatures["serving_default"](**tensors).items()}

        return run

    def fallback(self, agent: Agent) -> ModelFormat | None:
        """A user's layer may need to know the batch's size, or may mix its rows."""
        is_worth_trying = agent.network.user_layers and not self.row_by_row
        return replace(self, row_by_row=True) if is_worth_trying else None

    def _act(self, policy: GreedyPolicy, inputs: Tensors) -> Tensors:
        checks = [tf.Assert(holds, [why]) for holds, why in policy.shape_guards(inputs)]
        with tf.control_dependencies(checks):
            checks = [
                tf.Assert(tf.reduce_all(holds), [why]) for holds, why in policy.guards(inputs)
            ] or checks
        with tf.control_dependencies(checks):
            # Unlike an identity, it hides a caller's static shapes, which must reach the checks.
            checked = {
                k: tf.raw_ops.PlaceholderWithDefault(input=v, shape=v.shape)
                for k, v in inputs.items()
            }
        return _row_by_row(policy, checked) if self.row_by_row else policy.decide(checked)


def _row_by_row(policy: GreedyPolicy, inputs: Tensors) -> Tensors:
    def decide_one(row: Tensors) -> Tensors:
        return {k: v[0] for k, v in policy.decide({k: v[None] for k, v in row.items()}).items()}

    one_row = {name: tf.TensorSpec(each.shape[1:], each.dtype) for name, each in inputs.items()}
    decide = tf.function(decide_one, autograph=False).get_concrete_function(one_row)
    outputs = {k: tf.TensorSpec(v.shape, v.dtype) for k, v in decide.structured_outputs.items()}
    return tf.map_fn(decide, inputs, fn_output_signature=outputs)


def _save_frozen(signature: Any, folder: Path) -> None:
    """Saves in TensorFlow 1's layout, the only one that loads without reading a checkpoint."""
    frozen = with_constant_weights(signature)
    inputs = {each.op.name: each for each in frozen.inputs}
    outputs = dict(zip(sorted(signature.structured_outputs), frozen.outputs, strict=True))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(frozen.graph.as_graph_def(), name="")
        tf.compat.v1.saved_model.simple_save(session, str(folder), inputs, outputs)
