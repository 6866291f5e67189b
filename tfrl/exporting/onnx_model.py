"""The greedy policy as an ONNX model."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.exporting.greedy_policy import GreedyPolicy, Tensors
from tfrl.exporting.model_format import Arrays, ModelFormat, Signature, traced
from tfrl.system.lazy import tf

_OPSET = 17


class OnnxModel(ModelFormat):
    title = "ONNX Runtime"
    files = ("policy.onnx",)
    extra, modules = "onnx", ("onnx", "onnxruntime", "tf2onnx")
    float_type = "float32"

    def write(self, agent: Agent, folder: Path) -> Signature:
        import onnx
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        policy = GreedyPolicy(agent, np.dtype)

        def act(inputs: Tensors) -> Tensors:
            # The runtime checks every size but the batch's, in which several inputs may differ.
            return policy.decide_and_flag(inputs, checks_shapes=len(inputs) > 1)

        _, signature = traced(act, policy)
        by_position = tf.function(
            lambda *inputs: act(dict(zip(policy.inputs, inputs, strict=True))), autograph=False
        )
        model, _ = tf2onnx.convert.from_function(by_position, list(policy.inputs.values()), _OPSET)
        for each in (*model.graph.input, *model.graph.output):
            each.type.tensor_type.shape.dim[0].dim_param = "batch"
        onnx.save(model, folder / self.files[0])
        return policy.describe(signature.structured_outputs)

    def load(self, folder: Path) -> Callable[[Arrays], Arrays]:
        import onnxruntime

        session = onnxruntime.InferenceSession(
            (folder / self.files[0]).read_bytes(), providers=["CPUExecutionProvider"]
        )
        names = [each.name for each in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
