"""Threads that learn on their own weights, and share what they have learned."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rig import Rig


@pytest.mark.parametrize("flags", [{"algorithm": "a3c"}, {"asynchronous": True}], ids=str)
def test_one_threads_update_reaches_another(flags):
    rig = Rig(
        thread_count=2,
        compilation="xla" if "algorithm" in flags else "graph",
        learning_rate_schedule="linear",
        max_timestep=100,
        **flags,
    )
    first, second = (worker.agent for worker in rig.workers)
    start = rig.weights()
    stale = rig.collect(1).batch

    assert first.update(rig.collect(0).batch)["policy_lag"] == 0
    after_first = rig.weights()
    assert not np.array_equal(after_first, start)
    assert_array_equal(rig.weights(agent=first), after_first)
    assert_array_equal(rig.weights(agent=second), start)

    metrics = second.update(stale)
    assert metrics["policy_lag"] == 1
    assert abs(metrics["kl"]) < 1e-6, "it must have computed on its own, older weights"
    everything = ("actor", "critic", "normalizer")
    assert_array_equal(rig.weights(everything, second), rig.weights(everything))
    assert rig.network.return_moments.count.numpy() == rig.global_agent.global_step == 16
    assert set(rig.global_agent.compiler.trace_counts.values()) == {1}


@pytest.mark.parametrize("flags", [{"algorithm": "a3c"}, {"asynchronous": True}], ids=str)
@pytest.mark.quick
def test_concurrent_changes_add_up(flags):
    def change(*threads):
        rig = Rig(thread_count=2, optimizer="sgd", learning_rate=0.1, **flags)
        start, batches = rig.weights(), [rig.collect(thread).batch for thread in range(2)]
        for thread in threads:
            rig.workers[thread].agent.update(batches[thread])
        return rig.weights() - start

    assert_allclose(change(0, 1), change(0) + change(1), atol=1e-6)


def test_batch_normalisation_statistics_travel_with_the_weights():
    rig = Rig(
        algorithm="a3c", network_configuration="tests.support.layers:Normed", compilation="graph"
    )
    name = next(k for k, v in rig.network.variables.items() if v.name == "moving_mean")
    rig.learn()
    rig.workers[1].sync()
    shared = rig.workers[1].agent.network.variables[name].numpy()
    assert shared.any()
    assert_array_equal(shared, rig.workers[0].agent.network.variables[name].numpy())
