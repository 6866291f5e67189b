"""The formats of `tfrl export`: a SavedModel, ONNX, and LiteRT (TensorFlow Lite)."""

from __future__ import annotations

import abc
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.exporting.greedy_policy import GreedyPolicy, Tensors
from tfrl.system.lazy import tf

Arrays = dict[str, np.ndarray]
Signature = dict[str, dict[str, Any]]
_ONNX_OPSET = 17


class ModelFormat(abc.ABC):
    """Writes an agent's greedy policy, and runs what it has written."""

    title: ClassVar[str]
    files: ClassVar[tuple[str, ...]]
    extra: ClassVar[str] = ""
    modules: ClassVar[tuple[str, ...]] = ()
    """What that extra installs."""
    float_type: ClassVar[str | None] = None
    """The only type that its weights can have, if there is one."""

    @abc.abstractmethod
    def write(self, agent: Agent, folder: Path) -> Signature:
        """Writes the model into an existing folder. Returns its inputs and outputs."""

    @abc.abstractmethod
    def load(self, folder: Path) -> Callable[[Arrays], Arrays]:
        """The model in the format's own runtime."""

    def fallback(self, agent: Agent) -> ModelFormat | None:
        """A slower way to write this agent, for when the usual one fails."""
        return None


@dataclass(frozen=True)
class SavedModel(ModelFormat):
    title = "TensorFlow"
    files = ("saved_model.pb", "fingerprint.pb", "variables", "assets")

    is_frozen: bool = False
    """The weights become constants, so that the model loads from any path."""
    row_by_row: bool = False

    def write(self, agent: Agent, folder: Path) -> Signature:
        policy = GreedyPolicy(agent, np.dtype)
        act, signature = _traced(lambda inputs: self._act(policy, inputs), policy)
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
            if guards := policy.guards(inputs):
                checks = [tf.Assert(tf.reduce_all(holds), [why]) for holds, why in guards]
        with tf.control_dependencies(checks):
            # Unlike an identity, it hides a caller's static shapes, which must reach the checks.
            checked = {
                k: tf.raw_ops.PlaceholderWithDefault(input=v, shape=v.shape)
                for k, v in inputs.items()
            }
        return _row_by_row(policy, checked) if self.row_by_row else policy.decide(checked)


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

        _, signature = _traced(act, policy)
        by_position = tf.function(
            lambda *inputs: act(dict(zip(policy.inputs, inputs, strict=True))), autograph=False
        )
        specs = list(policy.inputs.values())
        model, _ = tf2onnx.convert.from_function(by_position, specs, _ONNX_OPSET)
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


class LiteRtModel(ModelFormat):
    """Made of built-in operations alone."""

    title = "LiteRT"
    files = ("policy.tflite",)
    extra, modules = "litert", ("ai_edge_litert",)
    float_type = "float32"

    def write(self, agent: Agent, folder: Path) -> Signature:
        policy = GreedyPolicy(agent, _litert_type)
        _, signature = _traced(policy.decide_and_flag, policy)
        frozen = _with_constant_weights(signature)  # The converter cannot read Keras's variables.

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
            [_traced(act, policy)[1]], tf.Module()
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        (folder / self.files[0]).write_bytes(converter.convert())
        return policy.describe(signature.structured_outputs)

    def load(self, folder: Path) -> Callable[[Arrays], Arrays]:
        from ai_edge_litert.interpreter import Interpreter

        content = (folder / self.files[0]).read_bytes()
        act = Interpreter(model_content=content).get_signature_runner()
        return lambda inputs: act(**inputs)


def can_restore_variables(folder: Path) -> bool:
    """Whether TensorFlow would find a model's variables there. It reads the path as a pattern."""
    return not {"[", "\\"} & set(folder.as_posix())


def _row_by_row(policy: GreedyPolicy, inputs: Tensors) -> Tensors:
    def decide_one(row: Tensors) -> Tensors:
        return {k: v[0] for k, v in policy.decide({k: v[None] for k, v in row.items()}).items()}

    one_row = {name: tf.TensorSpec(each.shape[1:], each.dtype) for name, each in inputs.items()}
    decide = tf.function(decide_one, autograph=False).get_concrete_function(one_row)
    outputs = {k: tf.TensorSpec(v.shape, v.dtype) for k, v in decide.structured_outputs.items()}
    return tf.map_fn(decide, inputs, fn_output_signature=outputs)


def _save_frozen(signature: Any, folder: Path) -> None:
    """Saves in TensorFlow 1's layout, the only one that loads without reading a checkpoint."""
    frozen = _with_constant_weights(signature)
    inputs = {each.op.name: each for each in frozen.inputs}
    outputs = dict(zip(sorted(signature.structured_outputs), frozen.outputs, strict=True))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(frozen.graph.as_graph_def(), name="")
        tf.compat.v1.saved_model.simple_save(session, str(folder), inputs, outputs)


def _litert_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "f":
        return np.dtype(np.float32)
    if dtype.name in ("bool", "uint8", "int32", "int64"):
        return dtype
    return np.dtype(np.int32 if dtype.itemsize < 4 else np.int64)


def _with_constant_weights(function: Any) -> Any:
    """A concrete function without variables. It gives its outputs as a list, sorted by name."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function, lower_control_flow=False)


def _traced(act: Callable[[Tensors], Tensors], policy: GreedyPolicy) -> tuple[Any, Any]:
    """A `tf.function` that takes the policy's inputs by name, and its concrete function."""
    function = tf.function(lambda **inputs: act(inputs), autograph=False)
    return function, function.get_concrete_function(**policy.inputs)
