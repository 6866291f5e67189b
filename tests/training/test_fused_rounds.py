"""Many rounds in one call give what one round at a time gives."""

import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.support import layers
from tests.support.recorded import copy_of
from tests.support.rig import Rig, rows, training_episodes
from tests.support.weights import assert_same_weights, last_weights
from tfrl.training import worker_group
from tfrl.training.fused_rounds import FusedRounds

FUSED = {"env_type": "CartPole-v1", "compilation": "xla", "learning_rate": 0.01}
SEVEN_ROUNDS = FUSED | {
    "max_timestep": 7 * 16,
    "save_interval_step": 16,
    "checkpoints_to_keep": 7,
    "validation_episode_count": 0,
    "normalize_observations": True,
    "normalize_rewards": True,
}


class SteeredWorld(layers.CounterWorld):
    """Reads a variable that is not the agent's, which a program may change at any time."""

    bonus = tf.Variable(0.0, trainable=False)

    def step(self, *arguments):
        state, reward, terminated = super().step(*arguments)
        return state, reward + self.bonus, terminated


def learning_of(run):
    """Each round's metrics, without the times."""
    is_timed = re.compile("time|second").search
    return [
        {k: v for k, v in row.items() if not is_timed(k)} for row in rows(run / "metrics.jsonl")
    ]


def test_fused_rounds_learn_and_log_as_single_rounds_do(shared_run, train):
    fused, single = shared_run(**SEVEN_ROUNDS), train(**SEVEN_ROUNDS | {"compilation": "eager"})
    expected = last_weights(single)
    for name, weight in last_weights(fused).items():
        assert_allclose(weight, expected[name], 1e-4, 1e-4, err_msg=name)
    assert len(learning_of(fused)) == 7 and training_episodes(fused)
    for read in (learning_of, training_episodes):
        for ours, theirs in zip(read(fused), read(single), strict=True):
            assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_fused_run_resumes_exactly_though_it_had_run_ahead(
    shared_run, train, tmp_path, monkeypatch
):
    straight = shared_run(**SEVEN_ROUNDS)
    resumed = copy_of(straight, tmp_path)
    for later in sorted(resumed.glob("checkpoints/step_*"))[3:]:
        later.unlink()
    counts, call = [], FusedRounds._call
    monkeypatch.setattr(
        FusedRounds, "_call", lambda self, plans: counts.append(len(plans)) or call(self, plans)
    )
    train(**SEVEN_ROUNDS, log_dir=resumed)
    assert counts[0] > 1 and sum(counts) == 4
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
