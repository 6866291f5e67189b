"""Auxiliary tasks."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.agents import (
    RAW,
    last_report,
    tensors,
)
from tests.support.rig import QUICK, ReplayRig, Rig, page_data, player_data, rows
from tests.support.weights import last_weights
from tfrl.algorithms.learning.samples import samples_of
from tfrl.features.auxiliary.loss import AUXILIARY, EVEN, SKEWED, steps_of, task_losses
from tfrl.features.auxiliary.tasks import cell_changes, control_targets

TASKS = ("value_replay", "reward_prediction", "pixel_control")
BLINKING = {
    "env_type": "tests.support.envs.basic:Blinking",
    "network_configuration": "mlp",
    "auxiliary_tasks": ",".join(TASKS),
    "auxiliary_batch_size": 12,
    "replay_mean": 0,
}


@pytest.mark.quick
def test_pixel_control_has_its_worked_example():
    images = tf.constant([[1, 0, 0], [0, 0, 0.5], [0.2, 0.2, 0.7]])[:, None, None, None]
    change, no_end = cell_changes(images, 1), tf.zeros((2, 1), tf.bool)
    assert_allclose(change[:, 0, 0], [0.5, 0.2], 1e-6)
    assert_allclose(
        control_targets(change, tf.ones_like(change), no_end, no_end)[0], [[1.49]], 1e-6
    )
    at_once = tf.constant([[True], [False]])
    assert_allclose(control_targets(change, change * 5, at_once, no_end)[0], [[0.5]])
    assert_allclose(control_targets(change, change * 4, no_end, at_once)[0], [[2.3]], 1e-6)


def test_a_cell_is_the_mean_of_its_pixels_also_at_the_edge():
    after = tf.reshape(tf.range(6.0), (1, 1, 2, 3, 1))
    assert_allclose(cell_changes(tf.concat([0 * after, after], 0), 2), [[[2, 3.5]]])


@pytest.mark.parametrize("encoder", ["mlp", "auto"])
def test_pixel_control_sees_the_newest_frame_under_any_encoder(encoder):
    flags = {"env_type": "Foraging-v0", "auxiliary_tasks": "pixel_control", "frame_stack": 2}
    network = Rig(**flags | RAW, network_configuration=encoder).network
    name, observation = (
        network.spec.observations.largest_image.name,
        network.spec.blank_observation(2, 1),
    )
    observation[name][1, 0, 1, 2, 3] = observation[name][1, 0, 0, 7, 7] = 1
    given = network.prepare(tensors(observation))
    change = network.extensions[AUXILIARY]["pixel_control"].changes(
        given.unflattened(given.heads[name])
    )
    assert np.argwhere(change.numpy().reshape(11, 11)).tolist() == [[2, 3]]


def test_reward_prediction_gains_nothing_from_larger_features():
    rig = ReplayRig(**BLINKING).fill()
    steps = steps_of(tensors(rig.batches()[SKEWED]), rig.network, rig.config, False)
    task = rig.network.extensions[AUXILIARY]["reward_prediction"]
    task.head[-1].kernel.assign(100 * task.head[-1].kernel)
    large, larger = (task(steps._replace(encoded=k * steps.encoded)) for k in (30, 300))
    assert_allclose(large, larger, 1e-3)
    assert not np.allclose(large, np.log(3), 1e-2)


@pytest.mark.parametrize(("flags", "far"), [({}, 10_000), ({"value_replay_huber_delta": 1}, 199)])
def test_value_replays_loss_is_the_squared_error_unless_it_is_limited(flags, far):
    with Rig(auxiliary_tasks="value_replay", **flags) as rig:
        task = rig.network.extensions[AUXILIARY]["value_replay"]
    steps = SimpleNamespace(value=tf.constant([[[0.5]], [[-100.0]]]), target=0.0)
    assert_allclose(task.call(steps), [[0.25], [far]])


def test_half_of_every_gradient_steps_skewed_sequences_end_in_a_reward():
    rig = ReplayRig(**BLINKING | {"replay_buffer_size": 40})
    assert not any(each.stored.weight.any() for each in rig.batches().values())
    batches = rig.fill(9).batches(gradient_steps=5)
    assert batches[EVEN].stored.reward.shape == (4, 5 * 3)
    samples = samples_of(tensors(rig.collect().batch), rig.network, rig.config)
    whole = rig.minibatch(samples, tf.zeros((5, 1), tf.int32), tensors(batches))
    for index in range(5):
        observation, stored = whole.take(index).extras[SKEWED]
        assert stored.reward[-1].numpy().tolist() == [1, 0] * 2
        assert_array_equal(stored.weight, [[0] * 4, [0] * 4, [1] * 4])
        times = observation["observation"][:, :, 2, 2, 0].numpy()
        assert (np.diff(times, axis=0) == 1).all()
        assert_array_equal(times[-1] % 4 == 0, stored.reward[-1] > 0)


def test_reward_prediction_waits_for_both_kinds(train):
    last = last_report(
        train(
            **BLINKING
            | {
                "env_type": "tests.support.envs.basic:Counter",
                "env_kwargs": {"limit": 4},
                "auxiliary_tasks": "value_replay,reward_prediction",
            }
        )
    )
    assert "value_replay_loss" in last and "reward_prediction_loss" not in last


def test_value_replay_regresses_towards_bootstrapped_returns():
    flags = {
        "env_type": "tests.support.envs.basic:Base",
        "auxiliary_tasks": "value_replay",
        "gamma": 0.5,
    }
    rig = ReplayRig(**flags | RAW | {"use_GAE": False, "replay_sequence_length": 5}).fill()
    head = rig.network.model.value_head
    head.kernel.assign(0 * head.kernel)
    head.bias.assign([34.0])
    steps = steps_of(tensors(rig.batches()[EVEN]), rig.network, rig.config, False)
    assert_allclose(steps.target[:, 0, 0], [3, 4, 6, 10, 18], 1e-5)


@pytest.mark.parametrize(
    ("task", "reached"),
    [
        ("value_replay", {"actor/encoder_0", "actor/core", "actor/hidden", "critic/head"}),
        ("reward_prediction", {"actor/encoder_0", "actor/task_reward_prediction/user"}),
        (
            "pixel_control",
            {"actor/encoder_0", "actor/core", "actor/hidden", "actor/task_pixel_control/user"},
        ),
    ],
)
def test_a_task_trains_the_shared_encoder_and_nothing_that_it_should_not(task, reached):
    flags = {"network_has_internal_state": True, "hidden_sizes": "8,8", "intrinsic_reward": True}
    rig = ReplayRig(**BLINKING | flags | {"separate_actor_from_critic": False}).fill()
    variables = {k: v.value for k, v in rig.network.variables.items() if v.trainable}
    with tf.GradientTape() as tape:
        loss = task_losses(tensors(rig.batches()), rig.network, rig.config, True)
        loss = loss[TASKS.index(task)]
    gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
    assert {k.rpartition("/")[0] for k, v in gradients.items() if np.any(v)} == reached


def test_each_weight_scales_its_own_task():
    def change(weights):
        plain = {"optimizer": "sgd", "learning_rate": 1, "max_gradient_norm": 0}
        rig = ReplayRig(**BLINKING | plain | {"auxiliary_weights": weights}).fill()
        before = [rig.weights(f"actor/task_{name}") for name in TASKS[1:]]
        rig.global_agent.update(rig.collect().batch, {AUXILIARY: rig.batches()})
        return [
            rig.weights(f"actor/task_{k}") - was for k, was in zip(TASKS[1:], before, strict=True)
        ]

    once, other = change("1,1,1"), change("1,3,0")
    assert once[1].any() and not other[1].any()
    assert_allclose(other[0], 3 * once[0], atol=1e-6)


def test_the_tasks_learn_and_reach_the_report_and_the_gif(train):
    flags = {"compilation": "graph", "max_timestep": 4000, "save_interval_step": 2000}
    flags |= {"learning_rate": 0.003, "replay_hold_out": 0.3, "show_episodes": "best"}
    folder = train(**BLINKING | flags | {"hidden_sizes": "16", "auxiliary_batch_size": 48})
    first, *_, last = (r for r in rows(folder / "metrics.jsonl") if "reward_prediction_loss" in r)
    for name in ("reward_prediction_loss", "pixel_control_loss"):
        assert last[name] < first[name] and last[f"held_out_{name}"] > 0
    assert last["held_out_reward_prediction_loss"] < 0.65 and last["held_out_value_replay_loss"] > 0
    assert "pixel_control_loss" in dict(page_data(folder / "index.html")["metrics"])
    titles = [
        each["title"] for each in player_data(next(folder.glob("episodes/train*")))["heatmaps"]
    ]
    assert titles[-1] == "Pixel control"


def test_they_combine_with_memory_masks_novelty_and_replay(train):
    mode = {"algorithm": "a3c", "parameters_type": "float64"}
    flags = {"network_has_internal_state": True, "intrinsic_reward": True, "replay_mean": 1}
    flags |= {"auxiliary_tasks": "value_replay,reward_prediction,pixel_control"}
    flags |= {"history_input": True, "replay_sequence_length": 4, "max_timestep": 48}
    flags |= {"validation_episode_count": 0}
    flags |= {
        "optimizer": "sgd",
        "recurrent_size": 4,
        "intrinsic_size": 8,
        "auxiliary_batch_size": 12,
    }
    reports = rows(
        train(env_type="tests.support.envs.basic:Mixed", **flags | mode) / "metrics.jsonl"
    )
    assert all(any(row.get(f"{k}_loss") for row in reports) for k in TASKS)
    assert not any(row.get("skipped_steps") for row in reports)


def test_a_task_of_ones_own(train):
    flags = {"auxiliary_tasks": "examples/next_scent.py:NextScent", "max_episode_steps": 8}
    folder = train(env_type="Foraging-v0", network_configuration="mlp", **flags)
    assert last_report(folder)["next_scent_loss"] > 0
    bias = last_weights(folder)["actor/task_next_scent/user/3"]
    assert bias.shape == (3,) and bias.all()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ({"auxiliary_tasks": "pixel_control"}, "needs an image"),
        ({"auxiliary_tasks": "Value_Replai"}, "Did you mean value_replay?"),
        ({"auxiliary_tasks": "value_replay,VALUE_REPLAY"}, "no other loss"),
        ({"auxiliary_tasks": "value_replay", "auxiliary_weights": "1,2"}, "needs 1"),
        ({"auxiliary_tasks": "tests.support.layers:ScalarLoss"}, "shaped like steps.reward"),
        ({"auxiliary_tasks": "examples/next_scent.py:NextScent"}, "'scent'"),
        ({"auxiliary_tasks": "value_replay", "auxiliary_batch_size": 10**14}, "GB"),
    ],
)
def test_what_cannot_work_is_refused(command, tmp_path, flags, advice):
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags)
    assert status == 2 and advice in error
