"""--overlap collects the next rollouts during the update."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

from tests.support.rig import QUICK, Rig
from tests.support.weights import assert_same_weights
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.system.lazy import tf
from tfrl.training.worker_group import WorkerGroup


def test_overlap_acts_with_weights_exactly_one_update_old():
    with Rig(overlap=True, learning_rate=0.05) as rig:
        group, versions, lags = WorkerGroup(rig.global_agent, rig.workers, None), [], []
        for _ in range(4):
            versions.append(rig.global_agent.snapshot().weights)
            ((_, collected),) = group.collect()
            with Rig() as other:
                other.global_agent.load(versions[max(0, len(versions) - 2)])
                expected = other.global_agent.score(collected.batch.trajectory).log_prob
            assert_array_equal(collected.batch.log_prob, expected)
            lags.append(group.update(collected.batch)["policy_lag"])
        group.close()
    assert lags == [0, 1, 1, 1]


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_overlap_corrects_by_the_clipped_ratio_or_else_by_v_trace(algorithm):
    with Rig(overlap=True, algorithm=algorithm, learning_rate=0.05) as rig:
        agent, batch = rig.global_agent, rig.collect().batch
        agent.update(batch)
        now = agent.score(batch.trajectory)
        samples = agent.fresh_samples(tree_map(tf.constant, batch))
    assert np.abs(now.log_prob - batch.log_prob).max() > 1e-3
    reference = batch if algorithm == "ppo" else now
    assert_allclose(np.ravel(samples.log_prob), reference.log_prob.ravel(), atol=1e-5)
    assert_allclose(np.ravel(samples.value), now.value.ravel(), atol=1e-5)
    assert bool(samples.correction) == (algorithm == "a2c")


def test_overlap_repeats_on_any_processes_and_differs_from_plain_training(train):
    flags = {"max_timestep": 48, "learning_rate": 0.05}
    first = train("first", **flags, overlap=True)
    assert_same_weights(first, train("second", **flags, overlap=True, process_count=2))
    with pytest.raises(AssertionError):
        assert_same_weights(first, train("plain", **flags))


def test_overlap_resumes_exactly_on_a_graph_world(train):
    flags = {"env_type": "CartPole-v1", "overlap": True, "learning_rate": 0.05}
    train("stopped", **flags, max_timestep=48)
    resumed = train("stopped", **flags, max_timestep=96, resume=True)
    assert_same_weights(resumed, train("straight", **flags, max_timestep=96))


def test_a_fault_in_the_rollout_ahead_is_reported(command, tmp_path, monkeypatch):
    update = WorkerGroup.update

    def after_the_rollout_ahead(group, batch):
        group._overlap.wait()
        return update(group, batch)

    monkeypatch.setattr(WorkerGroup, "update", after_the_rollout_ahead)
    flags = {
        "env_type": "tests.support.envs.faulty:Faulty",
        "env_kwargs": {"fault": "raise", "at": 20},
    }
    flags |= {"overlap": True, "max_timestep": 1000, "log_dir": tmp_path}
    status, _, error = command("train", **QUICK | flags)
    assert status == 1 and "the simulator broke" in error
    assert Checkpoints(RunFolder(tmp_path)).latest().global_step == 32
