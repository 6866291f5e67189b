"""Composite batches, and replay as a part of training."""

import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

from tests.support.rig import QUICK, ROOT, ReplayRig, Rig, rows
from tfrl.algorithms.learning.samples import Correction, returns_of
from tfrl.experience.accumulator import EpisodePacker
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder

RAW = {"normalize_rewards": False, "normalize_observations": False}
COUNTER = {"env_type": "tests.support.envs.basic:Counter", "environment_count": 1, "replay_mean": 1}

XLA = {"compilation": "xla"}


def composites(rig, rollouts):
    return [each for _ in range(rollouts) for each in rig.collect().composites]


def seen(observation):
    return observation["observation"].ravel().tolist()


def reanalyzed(rig, count=8, length=4):
    drawn = rig.store.draw(count, length, np.random.default_rng(0))
    return drawn, *rig.global_agent.reanalyze(tree_map(tf.constant, drawn), tf.ones((1, count)))


@pytest.mark.quick
def test_composites_span_batches_and_end_at_an_episode_or_their_length():
    rig = Rig(**COUNTER, env_kwargs={"limit": 7}, batch_size=3, composite_batch_size=5)
    found = composites(rig, 4)
    first, second = [0, 1, 2, 3, 4], [5, 6]
    assert [seen(each.steps.observation) for each in found] == [first, second, first]
    assert [seen(each.beyond) for each in found] == [[5], [7], [5]]
    assert [each.ends_episode for each in found] == [False, True, False]
    assert found[0].episode == found[1].episode != found[2].episode
    assert found[1].steps.reward.tolist() == [6, 7]


def test_a_non_episodic_head_gets_the_observation_after_the_reset():
    rig = Rig(**COUNTER, batch_size=3, intrinsic_reward=True)
    assert composites(rig, 1) == []
    assert [seen(each.beyond) for each in composites(rig, 2)] == [[3, 0]] * 2


def test_a_lost_life_keeps_its_true_next_observation():
    rig = Rig(
        **COUNTER
        | {"env_type": "tests.support.envs.basic:CountedLives", "terminal_on_life_loss": True}
    )
    assert [seen(each.beyond) for each in composites(rig, 1)] == [[2], [4], [6], [2]]


@pytest.mark.parametrize("backend", ["graph", "gymnasium", "envpool"])
def test_composites_hold_each_step_once_and_no_reset(backend):
    rig = Rig(env_type="CartPole-v1", env_backend=backend, replay_mean=1, max_episode_steps=5)
    collected = [rig.collect() for _ in range(4)]
    found = [each for rollout in collected for each in rollout.composites]
    assert {each.length for each in found} == {5} and len({e.episode for e in found}) == len(found)
    waiting = rig.workers[0].manager.uncomposed_steps
    assert 5 * len(found) + waiting == sum(each.step_count for each in collected)
    for each in found:
        states = np.vstack([each.steps.observation["observation"], each.beyond["observation"]])
        assert_allclose(np.diff(states[:, 0]), 0.02 * states[:-1, 1], atol=1e-6)


def test_good_steps_reach_across_composites_but_not_across_episodes():
    flags = COUNTER | {
        "env_type": "tests.support.envs.basic:Flagged",
        "composite_batch_size": 4,
        "batch_size": 4,
    }
    for flag, good in ((9, [5, 6, 7, 8]), (1, [0])):
        rig = Rig(
            **flags,
            env_kwargs={"flag": flag},
            replay_only_good_steps=True,
            replay_good_step_reach=3,
        )
        is_good = np.concatenate([each.steps.is_good for each in composites(rig, 6)])
        assert np.flatnonzero(is_good).tolist() == good + [12 + each for each in good]


def test_every_step_of_an_episode_gets_its_return():
    flags = {"env_kwargs": {"limit": 5}, "use_GAE": False, "episode_return": True, "batch_size": 3}
    rig, packer = Rig(**COUNTER | RAW | flags | {"replay_mean": 0}), EpisodePacker(3, 2)
    packer.add(composites(rig, 5))
    first, second, third = (packer.take(1.0) for _ in range(3))
    assert third is None
    assert seen(tree_map(np.transpose, second.trajectory.observation)) == [1, 2, 3, 4, 0, 1]
    assert packer.waiting_steps == 3
    targets = returns_of(tree_map(tf.constant, first), rig.network, rig.config)
    assert_array_equal(targets, np.full((3, 2, 1), 15))


@pytest.mark.parametrize("replay_mean", [0, 1])
@pytest.mark.quick
def test_episode_returns_train_the_critic(train, replay_mean):
    flags = {"use_GAE": False, "episode_return": True, "max_episode_steps": 5, "epoch_count": 8}
    flags |= {"compilation": "graph", "max_timestep": 400, "learning_rate": 0.03} | RAW
    last = rows(
        train(env_type="tests.support.envs.basic:Base", replay_mean=replay_mean, **flags)
        / "metrics.jsonl"
    )
    assert last[-1]["validation_value_per_step"] == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"intrinsic_reward": True},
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
    fresh = returns_of(tree_map(tf.constant, collected.batch), rig.network, rig.config)
    for length in (2, 3, 4, 6):
        drawn, samples, _ = reanalyzed(rig, 30, length)
        is_live = drawn.ids >= 0
        found = np.reshape(samples.target, (length, 30, -1))[is_live]
        assert_allclose(found, fresh.numpy()[drawn.ids[is_live], 0], atol=1e-5)
        assert_allclose(samples.correction.ratio, 1, atol=1e-6)


def shifted_rig(**flags):
    """Since its store was filled, the policy has gone from even to 0.1 and 0.9."""
    rig = ReplayRig(**RAW | flags).fill()
    rig.network.model.policy_head.bias.assign(np.log([0.1, 0.9]))
    return rig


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


def test_a_trace_passes_an_old_action_only_by_its_ratio():
    flags = {"env_type": "tests.support.envs.basic:Counter", "gamma": 0.5, "gae_lambda": 1}
    rig = shifted_rig(**flags)
    rig.network.model.value_head.kernel.assign(0 * rig.network.model.value_head.kernel)
    _, samples, _ = reanalyzed(rig, length=3)
    _, second, third = np.reshape(samples.correction.ratio, (3, 8))
    assert second.min() < 0.3 and third.min() < 0.3
    assert_allclose(samples.returns[0, :8, 0], 1 + second * (2 + third * 3 / 2) / 2, 1e-5)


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
    untrained = rig.weights("inverse")
    rig.replay_due()
    trained = rig.weights("inverse")
    rig.learn()
    assert (trained != untrained).any() and (trained == rig.weights("inverse")).all()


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
    rig = shifted_rig(replay_cleaning=True, learning_rate=0, replay_mean=20)
    drawn, samples, _ = reanalyzed(rig)
    taken = drawn.trajectory.action.choices[..., 0]
    assert_array_equal(np.reshape(samples.weight > 0, taken.shape), (taken == 1) & (drawn.ids >= 0))
    assert rig.replay_due()[0]["replay_masked_share"] > 0.2
    assert rig.store.draw(200, 1, np.random.default_rng(0)).trajectory.action.choices.all()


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


@pytest.mark.parametrize(
    "mode", [{}, {"asynchronous": True}, {"algorithm": "a3c", "thread_count": 1}], ids=str
)
@pytest.mark.parametrize("trains_critic", [True, False])
def test_replay_trains_the_actor_never_the_predictor_and_the_critic_by_flag(mode, trains_critic):
    rig = ReplayRig(intrinsic_reward=True, train_critic_when_replaying=trains_critic, **mode)
    rig.learn()  # So that the optimisers have momentum.
    parts = ("actor", "critic", "intrinsic", "normalizer")
    before, step = [rig.weights(part) for part in parts], rig.global_agent.global_step
    assert rig.fill().replay_due()
    moved = [(rig.weights(part) != old).any() for part, old in zip(parts, before, strict=True)]
    assert moved == [True, trains_critic, False, False] and rig.global_agent.global_step == step


def test_a_resting_critic_sends_no_gradient_into_a_shared_tower():
    flags = {"separate_actor_from_critic": False, "train_critic_when_replaying": False}
    rigs = [ReplayRig(**flags, value_coefficient=each).fill() for each in (0, 9)]
    assert all(rig.replay_due() for rig in rigs)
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
    assert set(shapes) == {(4, 8)}


def test_a_share_of_each_minibatch_is_the_newest_experience(monkeypatch):
    rig, found = ReplayRig(replay_fresh_fraction=0.2, minibatch_size=5).fill(30), []
    monkeypatch.setattr(rig.replay, "_learn", lambda each, _: found.append(each) or {})
    rig.replay_due()
    is_new = found[0].mass[0] == 0
    assert (
        found[0].ids[:, is_new].max() >= len(rig.store) - 16 > found[0].ids[:, ~is_new].max(0).min()
    )
    assert is_new[rig.global_agent.minibatch_order(found[0]) % 5].sum(1).tolist() == [1] * 4


def test_value_errors_become_priorities_and_weights():
    flags = {"replay_priority": "value_error", "learning_rate": 0, "replay_mean": 20}
    rig = ReplayRig(**flags, normalize_rewards=False).fill()
    rig.network.model.value_head.bias.assign([50.0])
    metrics, storage = rig.replay_due(), rig.store.storage
    stored = storage.rows_of(storage.trajectories.entries)
    errors = np.abs(storage.steps.target - storage.steps.value)[stored]
    assert_allclose(storage.priority[stored], errors + 1e-3, 1e-4)
    assert metrics[0]["replay_value_drift"] == pytest.approx(50, 1e-3)
    assert np.mean([each["replay_importance"] for each in metrics]) < 0.9


def test_curiosity_falls_as_the_inverse_model_learns_and_held_out_episodes_confirm_it():
    flags = {"replay_priority": "curiosity", "replay_hold_out": 0.3, "compilation": "graph"}
    rig = ReplayRig(**flags, learning_rate=0.01, replay_mean=150, epoch_count=2, gamma=0.5).fill(20)
    assert rig.store.mean_priority == pytest.approx(0.5, abs=0.2)
    first, *_, last = rig.replay_due()
    assert last["held_out_inverse_loss"] < 0.2 * first["held_out_inverse_loss"]
    assert last["held_out_value_loss"] < first["held_out_value_loss"]
    storage = rig.store.storage
    entries = storage.trajectories.entries
    assert storage.priority[storage.rows_of(entries[~entries["is_held_out"]])].mean() < 0.1


@functools.cache
def replayed(**flags):
    rig = ReplayRig(learning_rate=0.05, **flags).fill()
    rig.replay_due()
    return rig.weights()


@pytest.mark.parametrize(
    "change", [{"replay_sequence_length": 5}, {"replay_buffer_size": 12}], ids=str
)
def test_flag_changes_what_is_replayed(change):
    assert np.abs(replayed(**change) - replayed()).max() > 1e-4


A3C_REPLAY = {"algorithm": "a3c", "replay_priority": "value_error", "replay_eviction": "lowest"}


def recall_reports(train, mode):
    flags = {
        "env_type": "tests.support.envs.basic:Recall",
        "network_has_internal_state": True,
        "batch_size": 6,
    }
    flags |= {"recurrent_size": 8, "environment_count": 4, "learning_rate": 0.01, "gamma": 0.9}
    flags |= {"intrinsic_reward": True, "intrinsic_size": 8, "intrinsic_coefficient": 0.2}
    flags |= {"replay_mean": 1, "replay_buffer_size": 300, "max_timestep": 3000}
    folder = train(**flags | {"compilation": "graph"} | mode, validation_episode_count=10)
    reports = rows(folder / "metrics.jsonl")
    assert sum(each.get("replay_update_count", 0) for each in reports) > 80
    assert max(each.get("replay_size", 0) for each in reports) <= 300
    return reports


@pytest.mark.parametrize(
    "mode",
    [
        {"thread_count": 2, "replay_priority": "curiosity", "parameters_type": "float64"} | XLA,
        {"algorithm": "a2c", "replay_priority": "reward", "env_backend": "subprocess"},
        # One thread, so that asynchronous runs repeat and the test cannot fail by chance.
        A3C_REPLAY | {"thread_count": 1},
        {"asynchronous": True, "thread_count": 1, "replay_cleaning": True, "split_values": False},
    ],
    ids=str,
)
def test_novelty_and_replay_learn_with_memory_masks_and_mixed_heads(train, mode):
    assert recall_reports(train, mode)[-1]["validation_extrinsic_reward"] > 0.8


def test_asynchronous_threads_share_the_store_and_the_predictor(train):
    reports = recall_reports(train, A3C_REPLAY | {"thread_count": 2})
    updated = [each for each in reports if "predictor_loss" in each]
    assert max(each["policy_lag"] for each in updated) > 0
    assert not any(each["skipped_steps"] for each in updated)


def test_a_seed_repeats_a_run_with_novelty_and_replay_on_a_graph_world(train):
    flags = {"env_type": "CartPole-v1", "intrinsic_reward": True, "replay_mean": 2}
    flags |= {"replay_priority": "value_error", "max_timestep": 96, "thread_count": 2}
    first, second = (Checkpoints(RunFolder(train(name, **flags))).latest() for name in "ab")
    assert first.update_count > 6
    for name, weights in first.weights.items():
        assert_array_equal(weights, second.weights[name])


def stored_replay(folder):
    return dict(np.load(max(folder.glob("checkpoints/replay_*.npz")), allow_pickle=False))


def test_the_store_is_saved_with_each_checkpoint_and_resumed(train, command):
    folder = train(replay_mean=1, save_interval_step=16, checkpoints_to_keep=2, max_timestep=64)
    names = sorted(path.stem for path in folder.glob("checkpoints/*_*.npz"))
    assert names == [f"{kind}_{step:09}" for kind in ("replay", "step") for step in (48, 64)]
    before = stored_replay(folder)
    assert command("train", log_dir=folder, max_timestep=96, resume=True)[0] == 0
    after = stored_replay(folder)
    assert_array_equal(after["observation/0"][: len(before["reward"])], before["observation/0"])
    assert len(set(after["trajectory/episode"])) == len(after["trajectory/episode"])
    assert len(after["trajectory/episode"]) > len(before["trajectory/episode"])

    changed = {"extrinsic_reward_manipulator": "sign", "max_timestep": 128}
    assert "cannot go on" in command("train", log_dir=folder, resume=True, **changed)[2]

    path = max(folder.glob("checkpoints/replay_*.npz"))
    path.write_bytes(path.read_bytes().replace(after["log_prob"][:2].tobytes(), bytes(8)))
    status, _, error = command("train", log_dir=folder, max_timestep=128, resume=True)
    assert status == 0 and "is damaged" in error and path.with_suffix(".damaged").exists()
    assert command("test", log_dir=folder, episode_count=1, show_episodes="none")[0] == 0


@pytest.mark.parametrize("backend", ["gymnasium", "subprocess"])
def test_snapshots_are_stored_with_their_steps(train, backend):
    flags = {
        "env_type": "tests.support.envs.basic:Flagged",
        "replay_mean": 1,
        "env_backend": backend,
    }
    stored = stored_replay(train(**flags, replay_snapshots=True))
    assert [row.tobytes() for row in stored["snapshot"][:12]] == [b"at %03d" % t for t in range(12)]


@pytest.mark.parametrize("backend", ["graph", "gymnasium"])
def test_without_the_hook_a_snapshot_is_the_state(train, backend):
    flags = {"env_type": "CartPole-v1", "max_episode_steps": 4, "env_backend": backend}
    stored = stored_replay(train(**flags, replay_mean=1, replay_snapshots=True))
    assert_allclose(stored["snapshot"][:4].view(np.float64), stored["observation/0"][:4], 1e-6)


def test_images_are_stored_as_bytes(train):
    flags = {"env_type": "tests.support.envs.basic:picture", "env_kwargs": {"shape": [7, 7, 3]}}
    assert stored_replay(train(**flags, replay_mean=1))["observation/0"].dtype == np.uint8


def test_replay_that_is_off_or_never_starts_is_pointed_out(train):
    folder = train("off", replay_start=5, intrinsic_gamma=0.5)
    assert "--replay_start does nothing without --replay_mean" in train.output
    assert "--intrinsic_gamma does nothing without --intrinsic_reward" in train.output
    assert not list(folder.glob("checkpoints/replay*"))
    train("idle", replay_mean=5, replay_only_good_steps=True)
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


def test_the_stored_replay_of_format_1_opens_whole(command, tmp_path):
    folder = shutil.copytree(ROOT / "tests/runs/stored/format_1_replay", tmp_path / "run")
    before = stored_replay(folder)
    flags = {"max_timestep": 97, "replay_buffer_size": 200, "replay_start": 1000}
    assert command("train", log_dir=folder, resume=True, **flags)[0] == 0
    after = stored_replay(folder)
    assert len(before["trajectory/length"]) >= 2
    for name in before.keys() - {"header"}:
        assert_array_equal(after[name][: len(before[name])], before[name], name)
