"""Replay between an on-policy algorithm's fresh updates."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.agents import (
    RAW,
    assert_knows_the_bandit,
    last_report,
    moved_by,
    replayed_update,
)
from tests.support.rig import QUICK, ReplayRig, rows
from tests.support.weights import last_weights
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve, unused_flags

RECALL = {"env_type": "tests.support.envs.basic:Recall", "batch_size": 6, "environment_count": 4}
RECALL |= {"network_has_internal_state": True, "recurrent_size": 8, "replay_mean": 1}
RECALL |= {"intrinsic_reward": True, "intrinsic_size": 8, "intrinsic_coefficient": 0.2}


def test_it_learns_the_right_arm_and_its_value_from_replay_alone():
    flags = {"env_type": "tests.support.envs.basic:Bandit", "compilation": "graph"}
    flags |= {"learning_rate": 0.05, "entropy_coefficient": 0, "replay_sequence_length": 1}
    rig = ReplayRig(**flags | RAW, replay_mean=100).fill()
    rig.replay_due()
    assert_knows_the_bandit(rig)


@pytest.mark.parametrize("mode", [{}, {"algorithm": "a3c", "thread_count": 1}], ids=str)
def test_importance_weights_reach_the_loss_and_harden_over_the_run(mode):
    flags = {"replay_priority": "reward", "replay_importance_exponent": 0, "max_timestep": 100}
    flags |= {"learning_rate": 0, "normalize_advantages": False, "value_coefficient": 100}
    rig = ReplayRig(**flags | mode).fill()
    for step, is_weighted in ((0, False), (100, True)):
        metrics = rig.replay_due(step)
        share = np.mean([each["replay_loss"] / each["replay_value_loss"] for each in metrics]) / 100
        assert (share < 0.9) == is_weighted
        assert any(each["replay_importance"] < 1 for each in metrics) == is_weighted


def test_a_big_batch_that_is_drawn_in_parts_has_even_weights_and_keeps_the_cap():
    rig = ReplayRig(replay_mean=0.3, replay_draws_per_episode=1, environment_count=4).fill(1)
    found, update_from_replay = [], rig.global_agent.update_from_replay
    rig.global_agent.update_from_replay = lambda *given: (
        found.append(given) or update_from_replay(*given)
    )
    for step in range(20):
        rig.fill(step % 2).replay_due(step)
    assert len(found) > 3
    for stored, importance in found:
        episodes = rig.store.storage.trajectories.locate(stored.ids[0, stored.weight.any(0)])[0]
        assert len(set(episodes)) == len(episodes) > 1 and (importance == 1).all()


def test_the_inverse_model_rests_on_fresh_data():
    rig = ReplayRig(replay_priority="curiosity").fill()
    assert moved_by(lambda: replayed_update(rig.replay), rig, ["inverse"])
    assert not moved_by(rig.learn, rig, ["inverse"])


@pytest.mark.parametrize("trains_critic", [True, False])
@pytest.mark.parametrize(
    "mode", [{}, {"asynchronous": True}, {"algorithm": "a3c", "thread_count": 1}], ids=str
)
def test_replay_trains_the_actor_never_the_predictor_and_the_critic_by_flag(mode, trains_critic):
    flags = {"intrinsic_reward": True, "intrinsic_size": 8}
    rig = ReplayRig(**flags | mode, train_critic_when_replaying=trains_critic)
    rig.learn()  # So that the optimisers have momentum.
    rig.fill(2)
    parts = ["actor", "critic", "intrinsic", "normalizer"]
    moved = moved_by(lambda: replayed_update(rig.replay), rig, parts)
    assert moved == (["actor", "critic"] if trains_critic else ["actor"])
    assert rig.global_agent.global_step == 16


def test_a_resting_critic_sends_no_gradient_into_a_shared_tower():
    flags = {"separate_actor_from_critic": False, "train_critic_when_replaying": False}
    rigs = [ReplayRig(**flags, value_coefficient=each).fill() for each in (0, 9)]
    assert all(replayed_update(rig.replay) for rig in rigs)
    assert_array_equal(*(rig.weights() for rig in rigs))


def test_the_cadence_is_poisson_after_the_start(monkeypatch):
    rig = ReplayRig(replay_mean=0.4, replay_start=40, environment_count=1).fill(4)
    monkeypatch.setattr(rig.replay, "_learn", lambda *_: {})
    assert not any(rig.replay_due(step) for step in range(50))
    counts = [len(rig.fill(2 * (step == 0)).replay_due(step)) for step in range(1000)]
    assert (np.mean(counts), np.var(counts)) == pytest.approx((0.4, 0.4), 0.15)


def test_replayed_batches_wait_for_a_full_big_batch(monkeypatch):
    rig, shapes = ReplayRig(replay_mean=0.25, environment_count=4).fill(), []
    monkeypatch.setattr(rig.replay, "_learn", lambda each, _: shapes.append(each.ids.shape) or {})
    assert sum(len(rig.replay_due(step)) for step in range(400)) == pytest.approx(100, 0.15)
    assert set(shapes) == {(rig.config.window.size, 8)}


def test_a_share_of_each_minibatch_is_the_newest_experience(monkeypatch):
    rig, found = ReplayRig(replay_fresh_fraction=0.2, minibatch_size=5).fill(10), []
    monkeypatch.setattr(rig.replay, "_learn", lambda each, _: found.append(each) or {})
    rig.replay_due()
    is_new = found[0].mass[0] == 0
    assert (
        found[0].ids[:, is_new].max() >= len(rig.store) - 16 > found[0].ids[:, ~is_new].max(0).min()
    )
    assert is_new[rig.global_agent.minibatch_order(found[0]) % 5].sum(1).tolist() == [1] * 4


def test_curiosity_falls_as_the_inverse_model_learns_and_held_out_episodes_confirm_it():
    flags = {"replay_priority": "curiosity", "replay_hold_out": 0.3, "compilation": "graph"}
    rig = ReplayRig(**flags, learning_rate=0.03, replay_mean=50, epoch_count=2, gamma=0.5).fill(20)
    assert rig.store.mean_priority == pytest.approx(0.5, abs=0.2)
    first, *_, last = updates = rig.replay_due()
    assert last["held_out_inverse_loss"] < 0.2 * first["held_out_inverse_loss"]
    value_losses = [each["held_out_value_loss"] for each in updates]
    assert np.mean(value_losses[-20:]) < np.mean(value_losses[:2])
    storage = rig.store.storage
    entries = storage.trajectories.entries
    assert storage.priority[storage.rows_of(entries[~entries["is_held_out"]])].mean() < 0.2


def test_the_sequence_length_and_the_stores_size_decide_what_is_drawn(monkeypatch):
    flags = {"replay_sequence_length": 5, "replay_lookahead": 2, "replay_buffer_size": 12}
    rig, drawn = ReplayRig(**flags).fill(), []
    monkeypatch.setattr(rig.replay, "_learn", lambda each, _: drawn.append(each.ids) or {})
    rig.replay_due()
    assert {each.shape for each in drawn} == {(7, 4)}
    assert np.min(drawn, where=np.array(drawn) >= 0, initial=99) > rig.store.added_count - 12


def test_the_lookahead_ends_with_the_stored_trajectory():
    flags = {"replay_mean": 1, "composite_batch_size": 40, "replay_lookahead": 10**6}
    assert resolve(flags).config.agent.window.after == 24


@pytest.mark.parametrize("flag", ["replay_lookahead", "replay_trace_limit"])
def test_the_flags_of_returns_do_nothing_for_an_auxiliary_tasks_store(flag):
    resolved = resolve({"auxiliary_tasks": "value_replay", flag: 3})
    assert unused_flags(resolved) == {flag: "replay_mean"}


def test_novelty_and_replay_learn_with_memory_masks_and_mixed_heads(train):
    """The cue pays 1 if it is remembered, and 0.5 otherwise."""
    flags = {"compilation": "graph", "learning_rate": 0.02, "gamma": 0.9, "max_timestep": 2400}
    flags |= {"environment_count": 16, "replay_sequence_length": 3, "save_interval_step": 2400}
    flags |= {"replay_buffer_size": 300, "replay_cleaning": True, "split_values": False}
    folder = train(**RECALL | flags, validation_episode_count=10)
    reports = rows(folder / "metrics.jsonl")
    assert sum(each.get("replay_update_count", 0) for each in reports) > 15
    assert max(each.get("replay_size", 0) for each in reports) <= 300
    assert reports[-1]["validation_extrinsic_reward"] > 0.8


@pytest.mark.parametrize(
    "mode",
    [
        {"thread_count": 2, "replay_priority": "curiosity", "parameters_type": "float64"},
        {"algorithm": "a2c", "replay_priority": "reward", "env_backend": "subprocess"},
        {"algorithm": "a3c", "replay_priority": "value_error", "replay_eviction": "lowest"},
    ],
    ids=str,
)
def test_novelty_and_replay_run_in_the_loops_other_modes(train, mode):
    flags = {"replay_mean": 2, "replay_sequence_length": 3, "optimizer": "sgd"}
    folder = train(**RECALL | flags | mode, max_timestep=72, validation_episode_count=0)
    last, weights = last_report(folder), last_weights(folder)
    # The predictor steps on fresh batches alone, and the actor on replayed ones too.
    assert (
        weights["optimizer/intrinsic/0"] == last["update_count"] - last["replay_update_count"] > 0
    )
    assert weights["optimizer/actor/0"] == last["update_count"]
    assert last["replay_size"] == 24 and not last["skipped_steps"]


def test_a_seed_repeats_a_run_with_novelty_and_replay_on_a_graph_world(train):
    flags = {"env_type": "CartPole-v1", "intrinsic_reward": True, "replay_mean": 2}
    flags |= {
        "replay_priority": "value_error",
        "max_timestep": 32,
        "batch_size": 4,
        "replay_sequence_length": 2,
        "validation_episode_count": 0,
        "intrinsic_size": 8,
        "thread_count": 2,
        "max_episode_steps": 3,
    }
    folders = [train(name, **flags) for name in "ab"]
    assert last_report(folders[0])["replay_update_count"] > 1
    first, second = (Checkpoints(RunFolder(each)).latest() for each in folders)
    for name, weights in first.weights.items():
        assert_array_equal(weights, second.weights[name])


def test_replay_that_is_off_or_never_starts_is_pointed_out(train):
    brief = {"max_timestep": 16, "validation_episode_count": 0}
    folder = train("off", **brief, replay_start=5, intrinsic_gamma=0.5)
    assert "--replay_start does nothing without --replay_mean" in train.output
    assert "--intrinsic_gamma does nothing without --intrinsic_reward" in train.output
    assert not list(folder.glob("checkpoints/replay*"))
    train("idle", **brief, replay_mean=5, replay_only_good_steps=True)
    assert "Nothing was replayed" in train.output


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"replay_buffer_size": 10**12}, "GB, at 38 bytes a step"),
        ({"replay_buffer_size": 20}, "cannot hold one trajectory"),
        ({"replay_eviction": "lowest"}, "needs priorities"),
        ({"replay_snapshots": True}, "get_snapshot()"),
        *(
            (
                {
                    "env_type": "tests.support.envs.basic:Flagged",
                    "replay_snapshots": True,
                    "env_kwargs": kind,
                },
                "always of one size",
            )
            for kind in ({"snapshot": "growing"}, {"snapshot": "object"})
        ),
        ({"episode_return": True}, "--nouse_GAE"),
        ({"episode_return": True, "use_GAE": False}, "--max_episode_steps"),
        ({"intrinsic_reward": True, "intrinsic_gamma": 1}, "below 1"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused(command, tmp_path, flags, words):
    status, _, error = command("train", **QUICK | {"log_dir": tmp_path, "replay_mean": 1} | flags)
    assert status == 2 and words in error and "Traceback" not in error
