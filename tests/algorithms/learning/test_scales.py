"""The scales of rewards and advantages, which must neither matter nor hide rare rewards."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.support.rig import QUICK, Rig, rows, spec_of
from tests.support.weights import last_weights
from tfrl.algorithms.learning.minibatch import RunningAdvantageScale
from tfrl.algorithms.learning.samples import samples_of
from tfrl.commands.startup import fitting
from tfrl.runs.settings.resolve import resolve

TD3 = {"algorithm": "td3", "minibatch_count": 2, "minibatch_size": 8, "replay_start": 16}
REPLAY = {"replay_mean": 1, "replay_sequence_length": 4}
RAW_ADVANTAGES = {"value_loss": "pvo", "normalize_advantages": False}
INSURANCE = "tests.support.envs.values:Insurance"


@pytest.mark.parametrize(
    ("seed", "flags"),
    [
        (0, REPLAY | {"algorithm": "a3c", "thread_count": 1, "replay_priority": "value_error"}),
        (3, REPLAY | RAW_ADVANTAGES | {"replay_priority": "reward", "from_step": 10}),
        (4, TD3 | {"normalize_rewards": True, "replay_priority": "value_error"}),
    ],
)
def test_scaling_the_rewards_changes_no_learning(seed, flags, train):
    flags = dict(
        flags, env_type="tests.support.envs.contract:SteerGuess", max_timestep=48, seed=seed
    )
    from_step = flags.pop("from_step", 0)

    def weights(prize):
        kwargs = {"prize": prize, "from_step": from_step}
        folder = train(str(prize), **flags, env_kwargs=kwargs, validation_episode_count=0)
        has_replayed = any("replay_value_loss" in row for row in rows(folder / "metrics.jsonl"))
        assert has_replayed or "replay_mean" not in flags
        found = last_weights(folder)
        return np.concatenate([v.ravel() for k, v in found.items() if k[:5] in ("actor", "criti")])

    exponent = np.random.default_rng(seed).uniform(4, 9) * (-1) ** (seed + 1)
    assert_allclose(weights(10.0**exponent), weights(1.0), atol=2e-5)


def test_the_first_update_sees_scaled_rewards():
    with Rig(env_type="tests.support.envs.contract:Guess", env_kwargs={"prize": 1000}) as rig:
        assert rig.learn()["value_loss"] < 10


def test_a_first_large_reward_is_not_scaled_by_the_tiny_ones_before_it():
    with Rig(env_type="tests.support.envs.contract:Guess", env_kwargs={"prize": 1e-9}) as rig:
        rig.learn()
        batch = rig.collect().batch
        batch = batch._replace(reward=1e9 * batch.reward, return_so_far=1e9 * batch.return_so_far)
        assert rig.global_agent.update(batch)["value_loss"] < 10


def test_normalisers_merge_after_the_update_and_only_divide_rewards():
    rig = Rig(env_type="tests.support.envs.basic:Counter", gamma=0.5)
    batch = rig.collect().batch
    assert rig.network.reward_scale() == 1
    assert abs(rig.global_agent.update(batch)["kl"]) < 1e-6
    moments = rig.network.inputs["observation"].moments
    assert_allclose(moments.mean.numpy(), batch.trajectory.observation["observation"].mean())
    assert_allclose(rig.network.reward_scale(), batch.return_so_far.std(), 1e-6)
    assert_allclose(batch.return_so_far[:4, 0, 0], [1, 2.5, 4.25, 1])


@pytest.mark.quick
def test_a_batch_without_the_rare_reward_keeps_its_small_advantages():
    with Rig(env_type=INSURANCE) as rig:
        samples = samples_of(rig.collect().batch, rig.network, rig.config)
        scale, signs = RunningAdvantageScale(rig.network), np.resize([1.0, -1.0], (1, 16, 1))

        def largest_advantage(size):
            returns = samples.value + tf.constant(size * signs, tf.float32)
            batch = scale.applied_to(rig.minibatch(samples._replace(returns=returns)))
            return np.max(batch.advantages)

        assert largest_advantage(100) == pytest.approx(1)
        largest_advantage(np.nan)
        assert largest_advantage(1) == pytest.approx(((0.95 * 100**2 + 1) / 1.95) ** -0.5, 1e-4)


@pytest.mark.quick
@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "a3c"])
@pytest.mark.parametrize("preset", ["auto", "none"])
def test_an_unknown_tasks_gradients_are_not_clipped(algorithm, preset):
    found = resolve(
        {"env_type": "tests.support.envs.basic:Corridor", "algorithm": algorithm, "preset": preset}
    )
    config = fitting.fit_to_spaces(found, spec_of("tests.support.envs.basic:Corridor")).config
    assert (config.optimizer.max_gradient_norm, config.returns.advantage_scale) == (0, "running")


def test_tiny_rewards_that_are_not_normalised_stop_the_run_again_on_resuming(command, tmp_path):
    flags = QUICK | {"env_type": "tests.support.envs.values:LateCrumb", "log_dir": tmp_path / "run"}
    for _ in range(2):
        status, _, errors = command("train", **flags, normalize_rewards=False)
        assert status and "--normalize_rewards" in errors.partition("too little")[2]
    assert command("train", **flags | {"log_dir": tmp_path / "normalised"})[0] == 0
    assert rows(tmp_path / "normalised/metrics.jsonl")[-1]["global_step"] >= 32
