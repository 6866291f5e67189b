"""The greedy policy as a LiteRT (TensorFlow Lite) model, made of built-in operations alone."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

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


class LiteRtModel(ModelFormat):
    title = "LiteRT"
    files = ("policy.tflite",)
    extra, modules = "litert", ("ai_edge_litert",)
    float_type = "float32"

    def write(self, agent: Agent, folder: Path) -> Signature:
        policy = GreedyPolicy(agent, _supported_type)
        _, signature = traced(policy.decide_and_flag, policy)
        frozen = with_constant_weights(signature)  # The converter cannot read Keras's variables.

        # Nor can it name the inputs of a graph with a custom gradient, such as SiLU has.
        graph = frozen.graph.as_graph_def()
        for node in graph.node:
            node.attr.pop("_gradient_op_type", None)

        def act(inputs: Tensors) -> Tensors:
            given = {each.name: inputs[each.op.name] for each in frozen.inputs}
            outputs = tf.import_graph_def(graph, given, [each.name for each in frozen.outputs])
            return dict(zip(sorted(signature.structured_outputs), outputs, strict=True))

        # Only a function with an owner keeps the names of its inputs and outputs.
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [traced(act, policy)[1]], tf.Module()
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        (folder / self.files[0]).write_bytes(converter.convert())
        return policy.describe(signature.structured_outputs)

    def load(self, folder: Path) -> Callable[[Arrays], Arrays]:
        from ai_edge_litert.interpreter import Interpreter

        act = Interpreter(
            model_content=(folder / self.files[0]).read_bytes()
        ).get_signature_runner()
        return lambda inputs: act(**inputs)


def _supported_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "f":
        return np.dtype(np.float32)
    if dtype.name in ("bool", "uint8", "int32", "int64"):
        return dtype
    return np.dtype(np.int32 if dtype.itemsize < 4 else np.int64)
