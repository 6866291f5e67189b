"""PPO, A2C and A3C, against a reference in NumPy and on a bandit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.algorithms.reference_ppo import WEIGHT_NAMES, ReferencePpo
from tests.support.agents import RAW, assert_knows_the_bandit, last_report, tensors
from tests.support.rig import Rig
from tfrl.algorithms.learning.samples import samples_of

MEMORY = {"network_has_internal_state": True, "recurrent_size": 4}
NORMED = "tests.support.layers:Normed"


def errors_against_references(flags, *flags_of_references):
    """For each, the largest difference in any weight, after two updates on the same batches."""
    common = {"epoch_count": 2, "learning_rate": 0.05}
    rig = Rig(parameters_type="float64", **common | flags)
    weights = [rig.network.variables[name] for name in WEIGHT_NAMES]
    for each in weights:  # Zero biases would put ReLU on its kink, where differences are wrong.
        each.assign_add(np.full(each.shape, 0.01))
    start = [each.numpy() for each in weights]
    references = [ReferencePpo(start, **common | each) for each in flags_of_references]
    for _ in range(2):
        batch = rig.collect().batch
        for reference in references:
            reference.update(batch, rig.global_agent.minibatch_order(batch))
        rig.global_agent.update(batch)
    found = np.concatenate([np.ravel(each) for each in weights])
    return [np.abs(found - each.weights).max() for each in references]


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "a3c"])
def test_it_learns_the_right_arm_and_its_value(algorithm):
    flags = {"env_type": "tests.support.envs.basic:Bandit", "compilation": "graph"}
    flags |= {"learning_rate": 0.05, "entropy_coefficient": 0, "thread_count": 1}
    rig = Rig(algorithm=algorithm, **flags | RAW)
    rig.learn(60)
    assert_knows_the_bandit(rig)


@pytest.mark.parametrize(
    ("changes", "context"),
    [
        (
            {"gamma": 0.5, "gae_lambda": 0.5, "advantage_scale": "minibatch", "weight_decay": 0.5}
            | {"value_loss": "pvo", "value_clip_range": 0.001, "observation_clip": 0.5},
            {},
        ),
        (
            {"n_step": 1, "normalize_advantages": False, "normalize_rewards": False}
            | {"entropy_coefficient": 1, "optimizer_kwargs": {"beta_1": 0.1}, "activation": "relu"},
            {"use_GAE": False},
        ),
        ({"use_GAE": False, "runtime_advantage": True, "clip_range": 0.001}, {}),
        ({"max_gradient_norm": 0.01, "value_coefficient": 5, "normalize_observations": False}, {}),
        ({"learning_rate": 0.01}, {}),
    ],
    ids=str,
)
def test_each_flag_gives_the_weights_that_a_reference_computes(changes, context):
    flags = context | changes
    lacking_one = [{k: v for k, v in flags.items() if k != name} for name in changes]
    as_given, *others = errors_against_references(flags, flags, *lacking_one)
    assert as_given < 1e-5
    assert [name for name, error in zip(changes, others, strict=True) if error < 1e-3] == []


@pytest.mark.parametrize("flags", [{}, {"epoch_count": 3}, {"minibatch_size": 8}], ids=str)
@pytest.mark.quick
def test_each_minibatch_of_each_epoch_takes_the_references_step(flags):
    assert errors_against_references(flags, flags)[0] < 1e-5


def test_the_seed_decides_the_weights():
    def learned(seed):
        rig = Rig(seed=seed, learning_rate=0.05, minibatch_size=8)
        rig.learn()
        return rig.weights()

    first = learned(2)
    assert_array_equal(first, learned(2))
    assert np.abs(first - learned(3)).max() > 0.1


def test_policy_loss_picks_the_objective():
    flags = {"normalize_advantages": False, "env_type": "tests.support.envs.basic:Counter"}
    ppo, vanilla = (
        Rig(policy_loss=name, **flags).learn()["policy_loss"] for name in ("ppo", "vanilla")
    )
    # At ratio 1 PPO's loss is -A, and a uniform policy's vanilla loss is A log 2.
    assert vanilla == pytest.approx(-ppo * np.log(2), rel=0.02)


def test_runtime_advantage_uses_the_current_critic():
    rig = Rig(runtime_advantage=True, normalize_advantages=False, **RAW)
    samples = samples_of(tensors(rig.collect().batch), rig.network, rig.config)
    before = rig.loss(samples)[1]["policy_loss"]
    rig.network.model.value_head.bias.assign_add([2.0])
    after = rig.loss(samples)[1]["policy_loss"]
    assert float(after - before) == pytest.approx(2, 1e-4)


def test_target_kl_ends_an_update_before_the_step_that_is_over_it():
    def learned(**flags):
        rig = Rig(minibatch_size=None, learning_rate=0.02, **flags)
        return rig.learn(), rig.weights()

    metrics, weights = learned(epoch_count=30, target_kl=0.01, compilation="xla")
    count = int(metrics["gradient_step_count"])
    assert 1 < count < 30
    shorter, shorter_weights = learned(epoch_count=count, target_kl=9)
    longer, _ = learned(epoch_count=count + 1)
    assert shorter["gradient_step_count"] == count
    assert_allclose(weights, shorter_weights, atol=1e-4)
    assert metrics["kl"] == pytest.approx(longer["kl"], 1e-2)
    assert (count + 1) * longer["kl"] - count * shorter["kl"] > 0.015


@pytest.mark.parametrize(
    ("env_type", "flags"),
    [
        ("envs.basic:Recall", MEMORY | {"history_input": True}),
        ("layers:CounterWorld", MEMORY | {"recurrent_cell": "gru"}),
        ("envs.basic:HalfActive", {"frame_stack": 2, "separate_actor_from_critic": False}),
        ("envs.basic:Corridor", {"network_configuration": NORMED, "asynchronous": True}),
        ("envs.basic:Uneven", MEMORY | {"network_configuration": NORMED}),
        ("envs.basic:Corridor", {"network_configuration": "tests.support.layers:with_dropout"}),
    ],
)
def test_the_ratio_is_1_before_the_first_step_of_an_update(env_type, flags):
    with Rig(env_type=f"tests.support.{env_type}", learning_rate=0.05, **flags) as rig:
        for _ in range(2):
            metrics = rig.learn()  # One gradient step, so its metrics come before it.
            assert abs(metrics["kl"]) < 1e-7 and metrics["clip_frequency"] == 0
        batch = rig.collect().batch
        minibatch = rig.minibatch(samples_of(batch, rig.network, rig.config))
        assert_allclose(np.ravel(minibatch.log_prob), batch.log_prob.ravel(), atol=1e-5)


def test_episode_returns_train_the_critic(train):
    flags = {"use_GAE": False, "episode_return": True, "max_episode_steps": 5, "epoch_count": 8}
    flags |= {"compilation": "graph", "max_timestep": 400, "learning_rate": 0.03} | RAW
    last = last_report(train(env_type="tests.support.envs.basic:Base", **flags))
    assert last["validation_value_per_step"] == pytest.approx(5, abs=0.2)


def test_episode_returns_are_replayed_too(train):
    flags = {"use_GAE": False, "episode_return": True, "max_episode_steps": 5, "learning_rate": 0}
    folder = train(
        env_type="tests.support.envs.basic:Base", replay_mean=2, **flags | RAW, max_timestep=48
    )
    last = last_report(folder)
    assert last["value_loss"] == last["replay_value_loss"] == pytest.approx(5**2)
