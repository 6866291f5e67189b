"""Many rounds in one call give what one round at a time gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import layers
from tests.support.rig import Rig, training_episodes
from tests.support.weights import assert_same_weights
from tfrl.system.lazy import tf
from tfrl.training import worker_group

FUSED = {"env_type": "CartPole-v1", "compilation": "xla", "learning_rate": 0.01}


class SteeredWorld(layers.CounterWorld):
    """Reads a variable that is not the agent's, which a program may change at any time."""

    bonus = tf.Variable(0.0, trainable=False)

    def step(self, *arguments):
        state, reward, terminated = super().step(*arguments)
        return state, reward + self.bonus, terminated


def play(rig, rounds):
    group, results = worker_group.WorkerGroup(rig.global_agent, rig.workers, None), []
    for _ in range(rounds):
        ((_, collected),) = group.collect()
        results.append((collected, group.update(collected.batch)))
    group.close()
    return results


def test_fused_rounds_learn_and_log_as_single_rounds_do(monkeypatch):
    flags = FUSED | {"normalize_observations": True, "normalize_rewards": True}
    with Rig(**flags) as fused, Rig(**flags) as single:
        ours = play(fused, 7)
        monkeypatch.setattr(worker_group, "can_fuse", lambda *_: False)
        theirs = play(single, 7)
    assert "round" in fused.global_agent.compiler.trace_counts
    assert "round" not in single.global_agent.compiler.trace_counts
    assert fused.global_agent.global_step == single.global_agent.global_step == 7 * 16
    assert_allclose(fused.weights(""), single.weights(""), atol=1e-4)
    assert any(collected.episodes for collected, _ in ours)
    for (first, metrics), (second, expected) in zip(ours, theirs, strict=True):
        assert metrics == pytest.approx(expected, abs=1e-3)
        assert_allclose(first.batch.return_so_far, second.batch.return_so_far)
        for episode, other in zip(first.episodes, second.episodes, strict=True):
            assert episode.summary == pytest.approx(other.summary, abs=1e-3)


def test_a_fused_run_resumes_exactly_though_it_had_run_ahead(train):
    flags = FUSED | {"max_timestep": 160, "save_interval_step": 48}
    straight = train("straight", **flags)
    train("stopped", **flags | {"max_timestep": 48})
    resumed = train("stopped", **flags, resume=True)
    assert_same_weights(resumed, straight)
    assert training_episodes(resumed) == training_episodes(straight)


def test_rounds_do_not_run_ahead_of_a_variable_that_is_not_the_agents():
    with Rig(**FUSED | {"env_type": "tests.training.test_fused_rounds:SteeredWorld"}) as rig:
        group = worker_group.WorkerGroup(rig.global_agent, rig.workers, None)
        for bonus in 0, 1000, 0:
            SteeredWorld.bonus.assign(bonus)
            ((_, collected),) = group.collect()
            group.update(collected.batch)
            assert np.all((collected.batch.reward > 500) == bool(bonus))
        group.close()
