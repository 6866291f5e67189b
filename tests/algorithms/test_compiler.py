"""The modes of --compilation, and the type of the parameters."""

import types

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.support.rig import TINY, Rig, spec_of
from tfrl.algorithms.acting import agent
from tfrl.algorithms.acting.compiler import Compiler, make_compiler
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError


def test_compilation_modes_agree(monkeypatch):
    monkeypatch.setattr(agent, "NUMPY_ACTING_MODES", ("graph", "xla"))
    rigs = [Rig(compilation=mode, learning_rate=0.01) for mode in ("eager", "graph", "xla")]
    for rig in rigs:
        rig.learn(2)
        assert_allclose(rig.weights(), rigs[0].weights(), atol=1e-4)
    graphs = [rig.global_agent.compiler._traces.values() for rig in rigs]
    uses_xla = [
        {
            "_XlaMustCompile" in t.graph.function_def.attr
            and t.graph.function_def.attr["_XlaMustCompile"].b
            for t in each
        }
        for each in graphs
    ]
    assert uses_xla == [set(), {False}, {True}]


def test_parameters_type_reaches_every_weight():
    rig = Rig(
        env_type="Pendulum-v1",
        parameters_type="float64",
        recurrent_size=4,
        network_has_internal_state=True,
    )
    assert abs(rig.learn()["kl"]) < 1e-14
    assert {each.dtype for each in rig.network.variables.values()} == {"float64"}


def test_a_layer_that_xla_cannot_compile_points_to_plain_graphs():
    flags = {"network_configuration": "tests.support.layers:CallsPython", "optimizer": "sgd"}
    with pytest.raises(UserError, match="--compilation=graph"):
        Rig(**flags, compilation="xla").learn()
    metrics = Rig(**flags, compilation="graph").learn()
    assert metrics["entropy"] == pytest.approx(np.log(2), 1e-3) and not metrics["skipped_steps"]


@pytest.mark.quick
def test_a_graphs_name_and_so_its_place_in_the_cache_do_not_go_by_earlier_tensors():
    def number_after(tensor_count):
        for _ in range(tensor_count):
            tf.convert_to_tensor(np.zeros(2))
        compiler = Compiler("graph")
        compiler.compile("double", lambda x: 2 * x, [])(np.ones(2))
        (trace,) = compiler._traces.values()
        return int(trace.graph.name.rpartition(b"_")[2])

    first, second, third = map(number_after, (0, 1, 50))
    assert third - second == second - first > 0


@pytest.mark.quick
@pytest.mark.parametrize(("count", "mode"), [(7, "xla"), (8, "graph")])
def test_many_policies_run_as_plain_graphs(count, mode):
    spec = spec_of(TINY["env_type"])
    many = types.SimpleNamespace(observations=spec.observations, policy_names=range(count))
    assert make_compiler(resolve(TINY | {"compilation": "auto"}).config.agent, many).mode == mode
