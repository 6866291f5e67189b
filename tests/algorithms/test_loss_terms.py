"""A user's own loss term."""

import pytest
from numpy.testing import assert_allclose

from tests.algorithms.own_classes import SGD, change_of, own
from tests.support.agents import last_report
from tests.support.q_values import QRig
from tests.support.rig import ReplayRig, Rig
from tests.support.weights import last_weights


@pytest.mark.parametrize(
    "flags", [{"algorithm": "a3c", "compilation": "graph"}, {"asynchronous": True}], ids=str
)
def test_a_counter_misses_no_threads_update(flags):
    rig = Rig(loss_terms=own("Noisy"), thread_count=2, **SGD | flags)
    for thread in (0, 1, 1, 0):
        rig.workers[thread].agent.update(rig.collect(thread).batch)
    assert rig.global_agent.variables["term_noisy/updates/0"].numpy() == 4


def test_a_terms_own_generator_follows_the_seed_and_is_saved(caplog):
    def draws(seed, compilation="eager"):
        rig = Rig(loss_terms=own("Noisy"), seed=seed, compilation=compilation, **SGD)
        assert "term_noisy/random/0" in rig.global_agent.variables
        return [rig.learn()["draw"] for _ in range(2)]

    first = draws(1)
    assert first == pytest.approx(draws(1, "graph")) and len({*first, *draws(2)}) == 4
    assert not caplog.text


def test_a_term_that_draws_unseeded_numbers_gets_one_warning(caplog):
    Rig(loss_terms=own("Unseeded"), compilation="graph", asynchronous=True, thread_count=2)
    assert caplog.text.count("Unseeded draws from tf.random") == 1


def test_a_term_that_is_not_finite_is_named(train):
    train(loss_terms=own("Undefined"))
    assert "Not finite: undefined_loss." in train.output


@pytest.mark.parametrize(("flags", "weight"), [({}, 3), ({"loss_weights": "0.5"}, 0.5)])
@pytest.mark.quick
def test_a_term_adds_its_weighted_gradient(flags, weight):
    added = change_of("critic/head/1", loss_terms=own("ValueSum"), **flags)
    assert added - change_of("critic/head/1") == pytest.approx(-0.1 * weight, 1e-4)


def test_a_term_is_logged_unweighted_and_counts_in_the_loss():
    rig = Rig(loss_terms=own("ValueSum"))
    batch = rig.collect().batch
    metrics, plain = rig.global_agent.update(batch), Rig().learn()
    assert metrics["value_sum_loss"] == pytest.approx(batch.value.mean(), 1e-5)
    assert metrics["loss"] - plain["loss"] == pytest.approx(3 * batch.value.mean(), 1e-4)


def test_a_built_in_term_is_weighted_by_name():
    weighted = change_of(entropy_coefficient=0.5, loss_terms="entropy", loss_weights="4")
    assert_allclose(weighted, change_of(entropy_coefficient=2), atol=1e-7)


@pytest.mark.parametrize(("term", "sees_fresh"), [("Kinds", True), ("OnlyReplayed", False)])
def test_a_term_sees_the_kinds_of_minibatch_that_it_asks_for(term, sees_fresh):
    rig = ReplayRig(loss_terms=own(term)).fill()
    assert ("saw_fresh" in rig.learn()) == sees_fresh
    assert rig.replay_due()[0]["replay_saw_replayed"] == 1


def test_a_terms_variable_is_trained_and_its_frozen_policy_lags():
    rig = Rig(loss_terms=own("Tracker"), **SGD)
    start = rig.weights("actor/head/1")
    first = rig.learn()
    moved = rig.weights("actor/head/1")
    second = rig.learn()
    assert (first["level"], second["level"]) == (0, pytest.approx(0.1 * 2 * 2))
    assert first["drift"] == pytest.approx(0, abs=1e-7) and second["drift"] > 1e-6
    frozen = rig.global_agent.learner.variables["frozen/term_tracking_0/actor/head/1"]
    assert_allclose(frozen.numpy(), 0.9 * start + 0.1 * moved, atol=1e-7)


def test_a_term_steers_a_deterministic_actor():
    flags = {"algorithm": "ddpg", "env_type": "tests.support.envs.basic:Steady"}
    rig = QRig(**flags | SGD | {"learning_rate": 0.001}, loss_terms=own("HalfThrottle"))
    rig.update()
    # The gradient of 100 (mean - 0.5)^2 at a mean of 0 is -100. The critic's is about 0.
    assert_allclose(rig.weights("actor/group_0/policy/head/1"), 0.1, atol=1e-3)


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "a3c", "thread_count": 2},
        {"algorithm": own("Stateful"), "asynchronous": True, "thread_count": 2},
        {"algorithm": "td3", "env_type": "tests.support.envs.basic:Target", "replay_start": 8},
        {
            "algorithm": own("SoftQ"),
            "replay_start": 8,
            "n_step": 3,
            "replay_priority": "value_error",
        },
        {"algorithm": own("Stateful"), "ensemble_repeats": "1,2"},
        {
            "algorithm": own("Stateful"),
            "env_type": "tests.support.envs.basic:Recall",
            "network_has_internal_state": True,
            "recurrent_size": 4,
            "intrinsic_reward": True,
            "replay_mean": 1,
            "replay_sequence_length": 3,
            "auxiliary_tasks": "value_replay",
            "max_timestep": 48,
            "validation_episode_count": 1,
        },
    ],
    ids=["a3c", "asynchronous", "td3", "off-policy", "ensemble", "masks, memory, novelty, replay"],
)
def test_the_seams_combine_with_the_other_features(train, flags):
    if "replay_start" in flags:
        flags = flags | {"minibatch_count": 2, "minibatch_size": 8, "batch_size": 8}
    flags = {"learning_rate": 0.05, "validation_episode_count": 0} | flags
    folder = train(loss_terms=own("Tracker"), **flags)
    row = last_report(folder)
    assert ("replay_tracking_loss" in row) == ("replay_mean" in flags)
    # Its loss is the drift, plus the square of what the level still lacks of 2.
    assert (2 - row["level"]) ** 2 - 1e-4 < row["tracking_loss"] - row["drift"] < 4
    assert not row["skipped_steps"]
    assert last_weights(folder)["term_tracking/level/0"] > 0.04
