"""Replayed sequences: their targets, their corrections and their losses."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.agents import RAW, replayed_update, tensors
from tests.support.rig import ReplayRig
from tfrl.algorithms.learning.samples import Correction, returns_of
from tfrl.algorithms.ops.returns import limited_ratios
from tfrl.training.replay import SequenceReplay


def reanalyzed(rig, count=8, length=4):
    drawn = rig.store.draw(count, length, np.random.default_rng(0))
    return drawn, *rig.global_agent.reanalyze(tensors(drawn), tf.ones((1, count)))


def shifted_rig(**flags):
    """Since its store was filled, the policy has gone from even to 0.1 and 0.9."""
    rig = ReplayRig(**RAW | flags).fill()
    rig.network.model.policy_head.bias.assign(np.log([0.1, 0.9]))
    return rig


def replay_every_step(rig):
    """One update, so wide that it draws every stored step."""
    return replayed_update(SequenceReplay(rig.config, rig.store, rig.global_agent, 200, 0))


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"intrinsic_reward": True, "network_has_internal_state": True, "recurrent_size": 4},
        {"intrinsic_reward": True, "use_GAE": False, "n_step": 1},
    ],
    ids=str,
)
def test_on_policy_replay_finds_the_targets_of_fresh_data(flags):
    """Where the composite ends, GAE's trace ends too, so only its last row is compared."""
    sizes = {"batch_size": 12, "composite_batch_size": 3, "replay_sequence_length": 6}
    rig = ReplayRig(environment_count=1, gae_lambda=0, **sizes | flags)
    collected = rig.collect()
    rig.replay.add(collected.composites)
    fresh = returns_of(tensors(collected.batch), rig.network, rig.config)
    for length in (2, 3, 6):
        drawn, samples, _ = reanalyzed(rig, 30, length)
        is_live = drawn.ids >= 0
        found = np.reshape(samples.target, (length, 30, -1))[is_live]
        assert_allclose(found, fresh.numpy()[drawn.ids[is_live], 0], atol=1e-5)
        assert_allclose(samples.correction.ratio, 1, atol=1e-6)


def test_reanalysis_corrects_for_the_old_policy_and_clips_around_the_new():
    rig = shifted_rig()
    drawn, samples, reanalysis = reanalyzed(rig)
    is_live, choices = drawn.ids.ravel() >= 0, drawn.trajectory.action.choices.ravel()
    ratio = samples.correction.ratio.numpy()[0]
    assert_allclose(ratio[is_live], np.where(choices, 1, 0.2)[is_live], atol=0.01)
    errors = (reanalysis.estimates.target - reanalysis.estimates.value).numpy().ravel()
    assert_allclose(errors, ratio * (samples.returns - samples.value)[0, :, 0], atol=1e-5)
    metrics = rig.loss(samples)[1]
    assert (metrics["kl"], metrics["clip_frequency"]) == (0, 0)


COUNTER = {"env_type": "tests.support.envs.basic:Counter", "gamma": 0.5, "gae_lambda": 1}


@pytest.mark.parametrize(("limit", "likelier"), [(1, 1), (8, 1.8)])
def test_a_trace_passes_an_old_action_by_its_ratio_up_to_the_limit(limit, likelier):
    rig = shifted_rig(**COUNTER, replay_trace_limit=limit)
    rig.network.model.value_head.kernel.assign(0 * rig.network.model.value_head.kernel)
    drawn, samples, _ = reanalyzed(rig, count=30, length=3)
    _, second, third = np.where(drawn.trajectory.action.choices[..., 0], likelier, 0.2)
    is_whole = drawn.reward[0] == 1
    found = samples.returns.numpy()[0, :30, 0]
    assert_allclose(found[is_whole], (1 + second * (2 + third * 3 / 2) / 2)[is_whole], 0.02)


def test_no_product_of_consecutive_ratios_passes_the_limit():
    ratios = limited_ratios(tf.math.log([[2.0], [3], [2], [0.1], [5], [9]]), limit=4)
    assert_allclose(ratios[:, 0], [2, 2, 1, 0.1, 4, 1], 1e-5)


@pytest.mark.parametrize(("lookahead", "first_return"), [(0, 1), (1, 2), (None, 2.75)])
def test_a_return_looks_past_the_steps_that_are_learned_from(lookahead, first_return):
    flags = {"replay_sequence_length": 1, "replay_lookahead": lookahead, "learning_rate": 0}
    rig = ReplayRig(**RAW | COUNTER | flags, initial_value_gain=0).fill()
    steps = rig.store.storage.steps
    steps.target[:] = 0
    replay_every_step(rig)
    assert_allclose(steps.target[steps.reward == 1], first_return, 1e-5)


@pytest.mark.parametrize("policy_loss", ["ppo", "vanilla"])
def test_the_loss_is_weighted_by_the_ratio_and_by_importance(policy_loss):
    rig = ReplayRig(policy_loss=policy_loss, normalize_advantages=False).fill()
    samples = reanalyzed(rig)[1]
    ones = tf.ones_like(samples.weight)
    whole, halved, unimportant = (
        rig.loss(samples._replace(correction=Correction(*each)))
        for each in ((ones, ones), (ones / 2, ones), (ones, ones / 4))
    )
    for name, share in (("policy_loss", 0.5), ("value_loss", 0.25)):
        assert_allclose(halved[1][name], whole[1][name] * share, 1e-5)
    assert_allclose(unimportant[0], whole[0] / 4, 1e-5)


def test_actions_that_the_policy_has_given_up_neither_bias_nor_overflow_the_loss():
    rig = ReplayRig(env_type="tests.support.envs.basic:Target").fill()
    samples = reanalyzed(rig)[1]
    is_stale = np.arange(32)[None] % 2 == 0
    stale = samples._replace(
        log_prob=samples.log_prob - 500 * is_stale,
        returns=samples.returns - 500 * is_stale[..., None],
        correction=Correction(tf.constant(~is_stale, tf.float32), tf.ones((1, 32))),
    )
    assert (samples.weight[is_stale] > 0).numpy().any()
    metrics = rig.loss(stale)[1]
    assert_allclose([metrics["policy_loss"], metrics["kl"]], 0, atol=1e-5)


def test_cleaning_masks_steps_that_became_unlikely_and_takes_their_priority():
    rig = shifted_rig(replay_cleaning=True, learning_rate=0, minibatch_size=None)
    drawn, samples, _ = reanalyzed(rig)
    taken = drawn.trajectory.action.choices[..., 0]
    assert_array_equal(np.reshape(samples.weight > 0, taken.shape), (taken == 1) & (drawn.ids >= 0))
    assert replay_every_step(rig)["replay_masked_share"] > 0.2
    assert rig.store.draw(200, 1, np.random.default_rng(0)).trajectory.action.choices.all()


def test_value_errors_become_priorities_and_weights():
    flags = {"replay_priority": "value_error", "learning_rate": 0, "minibatch_size": None}
    rig = ReplayRig(**flags, normalize_rewards=False, replay_sequence_length=8).fill()
    rig.network.model.value_head.bias.assign([50.0])
    metrics, storage = replay_every_step(rig), rig.store.storage
    stored = storage.rows_of(storage.trajectories.entries)
    errors = np.abs(storage.steps.target - storage.steps.value)[stored]
    assert_allclose(storage.priority[stored], errors + 1e-3, 1e-4)
    assert metrics["replay_value_drift"] == pytest.approx(50, 1e-3)
    assert replay_every_step(rig)["replay_importance"] < 0.9


def test_constraining_adds_half_the_squared_distance_from_the_stored_action():
    rig = ReplayRig(
        env_type="tests.support.envs.basic:Recall", constraining_replay=True, beta=0
    ).fill()
    _, samples, _ = reanalyzed(rig)
    loss, metrics = rig.loss(samples)
    policy, value, constraint = (metrics[f"{k}_loss"] for k in ("policy", "value", "constraint"))
    forces = np.average(samples.action.numbers[..., 0] ** 2, weights=samples.weight)
    # The two legal answers are equally likely, and the mean force is 0.
    assert_allclose(constraint, (0.5 + forces) / 2, 0.02)
    assert_allclose(loss, policy + 0.5 * value + constraint, 1e-5)
    assert not any("constraint" in name for name in rig.learn())
