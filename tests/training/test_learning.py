"""The agents and their training ops."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

from tests.support.reference_ppo import WEIGHT_NAMES, ReferencePpo
from tests.support.rig import Rig
from tfrl.algorithms.acting import agent
from tfrl.algorithms.learning.samples import samples_of, take
from tfrl.config.learning import OPTIMIZERS
from tfrl.experience.accumulator import BigBatchAccumulator

RAW = {"normalize_rewards": False, "normalize_observations": False}


@functools.cache
def learned(**flags):
    rig = Rig(**{"learning_rate": 0.05} | flags)
    rig.learn(2)
    return rig.weights()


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


@pytest.mark.parametrize(
    ("change", "context"),
    [
        ({"gamma": 0.5}, {}),
        ({"gae_lambda": 0.5}, {}),
        ({"use_GAE": False}, {}),
        ({"n_step": 1}, {"use_GAE": False}),
        ({"normalize_advantages": False}, {}),
        ({"advantage_scale": "minibatch"}, {}),
        ({"runtime_advantage": True}, {}),
        ({"clip_range": 0.001}, {}),
        ({"value_loss": "pvo"}, {}),
        ({"value_clip_range": 0.001}, {"value_loss": "pvo"}),
        ({"value_coefficient": 5}, {}),
        ({"entropy_coefficient": 1}, {}),
        ({"max_gradient_norm": 0.01}, {}),
        ({"learning_rate": 0.01}, {}),
        ({"weight_decay": 0.5}, {}),
        ({"optimizer_kwargs": {"beta_1": 0.1}}, {}),
        ({"normalize_rewards": False}, {}),
        ({"normalize_observations": False}, {}),
        ({"observation_clip": 0.5}, {}),
        ({"activation": "relu"}, {}),
    ],
    ids=str,
)
def test_a_flag_gives_the_weights_that_a_reference_computes(change, context):
    flags = context | change
    as_given, without_the_flag = errors_against_references(flags, flags, context)
    assert as_given < 1e-5 and without_the_flag > 1e-3


@pytest.mark.parametrize("flags", [{}, {"epoch_count": 3}, {"minibatch_size": 8}], ids=str)
@pytest.mark.quick
def test_each_minibatch_of_each_epoch_takes_the_references_step(flags):
    assert errors_against_references(flags, flags)[0] < 1e-5


def test_the_seed_decides_the_weights():
    assert_array_equal(learned(seed=2), learned.__wrapped__(seed=2))
    assert np.abs(learned(seed=2) - learned()).max() > 0.1


def test_each_optimizer_takes_its_own_steps():
    names = [*(each for each in OPTIMIZERS if each != "adamw"), "keras.optimizers:Lamb"]
    assert len({learned(optimizer=name).tobytes() for name in names}) == len(names)
    assert_allclose(learned(optimizer="adamw", weight_decay=0.5), learned(weight_decay=0.5))


def test_policy_loss_picks_the_objective():
    flags = {"normalize_advantages": False, "env_type": "tests.support.envs.basic:Counter"}
    ppo, vanilla = (
        Rig(policy_loss=name, **flags).learn()["policy_loss"] for name in ("ppo", "vanilla")
    )
    # At ratio 1 PPO's loss is -A, and a uniform policy's vanilla loss is A log 2.
    assert vanilla == pytest.approx(-ppo * np.log(2), rel=0.02)


def test_runtime_advantage_uses_the_current_critic():
    rig = Rig(runtime_advantage=True, normalize_advantages=False, **RAW)
    samples = samples_of(tree_map(tf.constant, rig.collect().batch), rig.network, rig.config)
    before = rig.loss(samples)[1]["policy_loss"]
    rig.network.model.value_head.bias.assign_add([2.0])
    after = rig.loss(samples)[1]["policy_loss"]
    assert float(after - before) == pytest.approx(2, 1e-4)


def sgd_step(**flags):
    rig = Rig(optimizer="sgd", learning_rate=1, **flags)
    before = rig.weights()
    rig.learn()
    return rig.weights() - before


def test_one_norm_clip_covers_actor_and_critic():
    assert np.linalg.norm(sgd_step(max_gradient_norm=0.01)) == pytest.approx(0.01, 1e-3)
    assert np.linalg.norm(sgd_step(max_gradient_norm=0)) > 0.5


def test_clipping_by_value():
    assert np.abs(sgd_step(max_gradient_value=0.001)).max() == pytest.approx(0.001, 1e-3)


def test_a_time_limit_is_bootstrapped_so_the_value_nears_ten():
    rig = Rig(
        env_type="tests.support.envs.basic:Base",
        gamma=0.9,
        learning_rate=0.05,
        compilation="graph",
        **RAW,
    )
    rig.learn(400)
    assert_allclose(rig.collect().batch.value, 10, atol=0.1)


@pytest.mark.quick
def test_truncation_bootstraps_from_the_true_final_observation():
    rig = Rig(env_type="tests.support.envs.basic:Counter", gamma=0.5, **RAW)
    batch = rig.collect().batch
    value_of_three = rig.global_agent.actor(critic=True)(
        {"observation": np.float32([[3]])}, np.ones((1, 0), bool), np.zeros((1, 0), np.float32)
    )[1]
    samples = samples_of(tree_map(tf.constant, batch), rig.network, rig.config)
    assert_allclose(samples.target.numpy().reshape(8, 2)[2], 3 + 0.5 * value_of_three[0, 0], 1e-5)


def test_a_repeated_action_is_discounted_by_its_steps():
    rig = Rig(env_type="tests.support.envs.basic:Counter", action_repeat=3, gamma=0.5, **RAW)
    batch = rig.collect().batch
    samples = samples_of(tree_map(tf.constant, batch), rig.network, rig.config)
    assert_allclose(samples.target.numpy().ravel(), 2.75 + 0.125 * batch.final_value.ravel(), 1e-5)


def test_padding_and_reset_only_rows_have_no_weight():
    rig = Rig(env_type="CartPole-v1", env_backend="gymnasium", batch_size=100)
    batch = rig.collect().batch
    samples = samples_of(tree_map(tf.constant, batch), rig.network, rig.config)
    assert 0 < samples.weight.numpy().sum() == batch.trajectory.steps.sum() < 200
    assert_array_equal(take(samples, tf.constant([0, -1])).weight, [[1, 0]])
    rig.global_agent.update(batch)
    assert (
        rig.network.return_moments.count.numpy()
        == rig.global_agent.global_step
        == batch.trajectory.steps.sum()
    )


def test_awkward_shapes_and_constant_advantages_stay_finite():
    rig = Rig(
        env_type="tests.support.envs.basic:Base",
        environment_count=1,
        batch_size=65,
        minibatch_size=64,
        gamma=0,
    )
    assert np.isfinite([*rig.learn().values(), *rig.weights()]).all()


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize(
    "env_type", ["tests.support.envs.basic:Recall", "tests.support.layers:CounterWorld"]
)
def test_first_ratio_is_one_with_three_step_episodes_in_eight_step_batches(cell, env_type):
    rig = Rig(
        env_type=env_type,
        network_has_internal_state=True,
        recurrent_cell=cell,
        recurrent_size=4,
        learning_rate=0.1,
    )
    for _ in range(2):
        metrics = rig.learn()
        assert abs(metrics["kl"]) < 1e-6 and metrics["clip_frequency"] == 0
    assert rig.collect().batch.trajectory.initial_state.shape == (1, 2, 16 if cell == "lstm" else 8)


@pytest.mark.parametrize(
    "env_type", ["tests.support.envs.basic:Counter", "tests.support.layers:CounterWorld"]
)
def test_memory_carries_over_batches_and_resets_with_each_episode(env_type):
    rig = Rig(env_type=env_type, network_has_internal_state=True, recurrent_size=4)
    values = np.concatenate([rig.collect().batch.value for _ in range(3)]).reshape(8, 3, 2)
    assert_allclose(values, np.broadcast_to(values[0], values.shape), atol=1e-6)


def test_normalisers_merge_after_the_update_and_only_divide_rewards():
    rig = Rig(env_type="tests.support.envs.basic:Counter", gamma=0.5)
    batch = rig.collect().batch
    assert rig.network.reward_scale() == 1
    assert abs(rig.global_agent.update(batch)["kl"]) < 1e-6
    moments = rig.network.inputs["observation"].moments
    assert_allclose(moments.mean.numpy(), batch.trajectory.observation["observation"].mean())
    assert_allclose(rig.network.reward_scale(), batch.return_so_far.std(), 1e-6)
    assert_allclose(batch.return_so_far[:4, 0, 0], [1, 2.5, 4.25, 1])


def test_a_non_finite_gradient_is_skipped_and_counted():
    rig = Rig(
        network_configuration="tests.support.layers:Explodes", epoch_count=2, compilation="xla"
    )
    before = rig.weights()
    assert rig.learn()["skipped_steps"] == 2
    assert_array_equal(rig.weights(), before)


def test_inactive_actions_are_left_out_of_the_loss():
    rig = Rig(env_type="tests.support.envs.basic:HalfActive")
    rig.learn(2)
    logit_0, logit_1, mean_0, mean_1 = rig.network.model.policy_head.bias.numpy()
    assert (logit_0, logit_1, mean_1) == (0, 0, 0) and mean_0 != 0
    assert (rig.network.model.log_std.weights[0].numpy() != 0).tolist() == [True, False]


def test_a_masked_option_has_no_probability_entropy_or_gradient():
    rig = Rig(env_type="tests.support.envs.basic:Masked")
    assert rig.learn()["entropy"] == pytest.approx(np.log(2), 1e-3)
    assert (rig.network.model.policy_head.bias.numpy() != 0).tolist() == [True, False, True]


def test_parameters_type_reaches_every_weight():
    rig = Rig(
        env_type="Pendulum-v1",
        parameters_type="float64",
        compilation="graph",
        network_has_internal_state=True,
    )
    assert np.isfinite(rig.learn()["loss"])
    assert {each.dtype for each in rig.network.variables.values()} == {"float64"}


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


def test_accumulator_drops_nothing_and_passes_a_full_batch_on():
    rig = Rig()
    one, two = rig.collect().batch, rig.collect().batch
    assert BigBatchAccumulator(2).add(one) is one
    accumulator = BigBatchAccumulator(4)
    assert accumulator.add(one) is None and accumulator.waiting_steps == 16
    assert_array_equal(accumulator.add(two).log_prob, np.hstack([one.log_prob, two.log_prob]))
    assert accumulator.waiting_steps == 0


@pytest.mark.parametrize("algorithm", ["ppo", "a3c"])
def test_a_frozen_encoder_skips_its_optimiser_step(algorithm):
    flags = {"encoder_trainable_steps": 16, "encoder_frozen_steps": 32, "hidden_sizes": "8,8"}
    rig, moves = Rig(**flags, algorithm=algorithm, thread_count=1, optimizer="adam"), []
    for _ in range(4):
        before = [rig.weights(each) for each in ("actor/encoder", "actor/hidden")]
        rig.learn()
        after = [rig.weights(each) for each in ("actor/encoder", "actor/hidden")]
        moves.append([(old != new).any() for old, new in zip(before, after, strict=True)])
    assert moves == [[True, True], [False, True], [False, True], [True, True]]


@pytest.mark.parametrize("compilation", ["eager", "xla"])
def test_target_kl_ends_an_update_before_the_step_that_is_over_it(compilation):
    def learned(**flags):
        rig = Rig(minibatch_size=None, learning_rate=0.02, compilation=compilation, **flags)
        return rig.learn(), rig.weights()

    metrics, weights = learned(epoch_count=30, target_kl=0.01)
    count = int(metrics["gradient_step_count"])
    assert 1 < count < 30 and np.isfinite(list(metrics.values())).all()
    if compilation == "eager":
        shorter, longer = learned(epoch_count=count), learned(epoch_count=count + 1)
        assert_allclose(weights, shorter[1], atol=1e-6)
        assert metrics["kl"] == pytest.approx(longer[0]["kl"], 1e-3)
        assert (count + 1) * longer[0]["kl"] - count * shorter[0]["kl"] > 0.015
        assert learned(epoch_count=3, target_kl=9)[0]["gradient_step_count"] == 3
