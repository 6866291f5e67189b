"""Learning from demonstrations: cloning, the warm start, and replay."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.runs.test_resuming import after, interrupt
from tests.support.q_values import SMALL_UPDATES
from tests.support.rig import QUICK, Rig, rows, spec_of
from tests.training.demonstrations.test_demonstration_files import CLEAN, from_text, load
from tfrl.algorithms.bc import cloning_loss
from tfrl.algorithms.learning.demonstration_samples import DemonstrationSamples, returns_to_go
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.rule import open_rule
from tfrl.networks.distribution import ActionDistribution
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.demonstrations_file import read_demonstrations
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.spaces.actions import MASKED_LOGIT, Action
from tfrl.training.agents.cloner import Cloner, split_episodes
from tfrl.training.demonstrations.source import DemonstrationSource
from tfrl.training.worker_group import WorkerGroup

CUE = {
    "env_type": "tests.support.envs.basic:Bandit",
    "demonstrations": "tests.support.rules:follow_cue",
}
QUICKLY = {"compilation": "graph", "demonstration_count": 30, "cloning_patience": 2}
BC = QUICKLY | {"algorithm": "bc", "max_timestep": 200, "learning_rate": 0.03}
FEW = {"episode_count": 8, "show_episodes": "none"}


def weights(folder, prefix=""):
    found = Checkpoints(RunFolder(folder)).latest().weights
    return np.concatenate([np.ravel(v) for k, v in found.items() if k.startswith(prefix)])


@pytest.mark.quick
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_the_loss_is_the_cross_entropy_over_legal_options_plus_the_scaled_error(smoothing):
    actions = spec_of("tests.support.envs.basic:Recall").actions
    policy = tf.constant([[np.log(3), MASKED_LOGIT, 0, 0.5, np.log(0.5)]], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(policy)
        shown, active = Action(tf.constant([[0]]), tf.constant([[-0.5]])), tf.ones((1, 2), bool)
        loss = cloning_loss(actions, ActionDistribution(actions, policy), shown, active, smoothing)
    entropy = -(1 - smoothing / 2) * np.log(0.75) - smoothing / 2 * np.log(0.25)
    assert_allclose(loss, [entropy + 2], 1e-5)
    assert tape.gradient(loss, policy)[0, -1] == 0


@pytest.mark.quick
def test_returns_stop_at_a_termination_and_go_on_after_a_time_limit():
    config = resolve({"gamma": 0.5}).config.agent
    for terminates, expected in ((True, [2.75, 3.5, 3]), (False, [3.25, 4.5, 5])):
        (episode,) = load(
            "random", "tests.support.envs.basic:Counter", 1, env_kwargs={"terminates": terminates}
        )
        assert_allclose(returns_to_go(episode, config), expected)


@pytest.mark.quick
def test_whole_episodes_are_held_out_and_never_cut_for_memory():
    episodes = load("random", count=10)
    learned, held_out = split_episodes(episodes, 0.2)
    assert list(map(id, held_out)) == [id(episodes[4]), id(episodes[9])] and len(learned) == 8
    (start,), (end,) = split_episodes(load("random", "tests.support.envs.basic:Patches", 1), 0.1)
    assert (start.length, end.observation["observation"][0, 0]) == (54, 54)
    table = DemonstrationSamples(episodes, resolve({}).config.agent, 4, 1.0).table
    is_live, time = table.weight > 0, table.observation["observation"][..., 1]
    assert is_live.sum() == sum(each.length for each in episodes)
    assert_array_equal(table.restarts[is_live], time[is_live] == 0)


@pytest.mark.parametrize(
    ("flags", "least"),
    [
        (CUE, 1),
        (
            {
                "env_type": "tests.support.envs.basic:Target",
                "demonstrations": "tests.support.rules:hit_target",
            },
            -0.2,
        ),
        (
            {
                "env_type": "tests.support.envs.basic:Recall",
                "demonstrations": "tests.support.rules:Remember",
            }
            | {"network_has_internal_state": True, "recurrent_size": 8},
            0.95,
        ),
    ],
    ids=["choices", "numbers", "masks and memory"],
)
def test_a_clone_does_what_its_teacher_does(train, flags, least):
    folder = train(**BC | flags)
    assert tfrl.test(folder, FEW).mean_return >= least
    last = rows(folder / "metrics.jsonl")[-1]
    assert "held_out_cloning_loss" in last and last["episode_count"] == 0


def test_cloning_stops_early_with_its_best_weights_and_resumes_exactly(train, command, monkeypatch):
    noise = BC | {"demonstrations": "random", "max_timestep": 5000, "save_interval_step": 50}
    whole = train("whole", **noise, dagger_rounds=1, label_smoothing=0, held_out_fraction=0.3)
    last = Checkpoints(RunFolder(whole)).latest()
    assert last.global_step < 1000 and "DAgger round 1" in train.output
    assert [each.dagger_round for each in read_demonstrations(RunFolder(whole))] == [0] * 30 + [
        1
    ] * 30
    for name, values in last.state["cloning"]["best"]["weights"].items():
        assert_array_equal(last.weights[name], values)
    assert "stopped falling" in command("train", log_dir=whole, max_timestep=10**6, resume=True)[1]

    flags = QUICK | noise | {"dagger_rounds": 1, "label_smoothing": 0, "held_out_fraction": 0.3}
    with monkeypatch.context() as patch:
        after(patch, Cloner, "epoch", last.update_count - 1, interrupt)
        assert command("train", **flags, log_dir=whole.parent / "parts")[0] == 130
    assert_array_equal(weights(train("parts", **flags)), weights(whole))


def test_dagger_labels_the_states_that_the_driver_reaches():
    spec, config = (
        spec_of("tests.support.envs.basic:Corridor"),
        DemonstrationConfig("tests.support.rules:right", 1),
    )
    source = DemonstrationSource(config, spec, 1, (), Supervisor(spec.config))
    (episode,) = source.play(1, open_rule("tests.support.rules:stay", "", spec))
    assert episode.action.choices.all() and not np.ptp(episode.observation["observation"][:, 0])


def test_ppo_starts_from_the_clone_and_holds_it_while_the_critic_learns(train):
    flags = CUE | QUICKLY | {"critic_warmup_steps": 32, "cloning_decay_steps": 64}
    flags |= {"cloning_coefficient": 0.4, "save_interval_step": 16, "checkpoints_to_keep": 9}
    flags |= {"cloning_patience": 1}
    folder = train(**flags, max_timestep=48)
    first, second, third = (
        Checkpoints(RunFolder(folder)).choose(str(step)).weights for step in (16, 32, 48)
    )

    def changed(before, now):
        return {k.split("/")[0] for k in before if not np.allclose(before[k], now[k], 1e-9, 0)}

    assert "actor" not in changed(first, second) and "critic" in changed(first, second)
    assert "actor" in changed(second, third)
    for name in (each for each in first if each.startswith("normalizer/observation")):
        assert_allclose(first[name], third[name], 1e-9, 1e-12)
    metrics = rows(folder / "metrics.jsonl")
    assert_allclose([each["cloning_coefficient"] for each in metrics], [0.4, 0.3, 0.2])
    assert metrics[0]["extrinsic_reward"] > 0.8
    train(**flags, max_timestep=64, resume=True)
    assert "Cloned" not in train.output


@pytest.mark.parametrize(("coefficient", "smoothing"), [(0, 0), (5, 0), (5, 0.9)])
def test_the_cloning_term_pulls_towards_the_demonstrations(coefficient, smoothing):
    flags = {
        "env_type": "tests.support.envs.basic:Patches",
        "demonstrations": "tests.support.rules:right",
    }  # Unpaid.
    flags |= {"cloning_coefficient": coefficient, "label_smoothing": smoothing}
    flags |= {"critic_warmup_steps": 0, "initial_value_gain": 0, "entropy_coefficient": 0}
    rig = Rig(**flags, optimizer="sgd", learning_rate=0.02, max_gradient_norm=0)
    shown = load(flags["demonstrations"], flags["env_type"], 2)
    group = WorkerGroup(rig.global_agent, rig.workers, None, demonstrations=shown)
    first, second = (group.update(rig.collect().batch)["cloning_loss"] for _ in range(2))
    assert (first - second > 0.05) == (coefficient > 0 and not smoothing)


@pytest.mark.parametrize("share", [0.25, 0.5])
def test_demonstrations_fill_their_share_of_each_off_policy_minibatch(share):
    flags = {"algorithm": "dqn", "demonstrations": "random", "demonstration_share": share}
    flags |= {"minibatch_size": 8, "minibatch_count": 3, "replay_buffer_size": 40, "n_step": 2}
    rig = Rig(**flags, replay_priority="value_error", frame_stack=2, env_kwargs={"prize": 0})
    shown = load("tests.support.rules:right", count=3, frame_stack=2)
    store = make_store(rig.config, rig.spec)
    group = WorkerGroup(rig.global_agent, rig.workers, store, demonstrations=shown)
    for _ in range(6):  # Several times the store's size.
        group.receive([rig.collect()])
    drawn = group.replay.draw()
    is_shown = drawn.ids[0] < 0
    assert [is_shown[i::3].mean() for i in range(3)] == [share] * 3
    assert (
        drawn.trajectory.action.choices[0, is_shown].all() and drawn.reward[:, is_shown].max() == 3
    )
    assert np.isfinite(group.replay.update(0)["value_loss"])


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "sac", "env_type": "tests.support.envs.basic:Target"} | SMALL_UPDATES,
        {"algorithm": "td3", "env_type": "tests.support.envs.basic:Goals", "hindsight": True}
        | SMALL_UPDATES,
        {"algorithm": "dqn", "env_type": "tests.support.envs.basic:Masked"} | SMALL_UPDATES,
        {"algorithm": "a3c", "novelty": "episodic", "intrinsic_size": 4} | QUICKLY,
    ],
    ids=lambda flags: flags["algorithm"],
)
def test_other_algorithms_take_them(train, flags):
    folder = train(
        **{"demonstration_count": 4, "replay_start": 8} | flags,
        demonstrations="random",
        max_timestep=64,
    )
    last = rows(folder / "metrics.jsonl")[-1]
    assert np.isfinite(last["value_loss"]) and last["skipped_steps"] == 0


def test_a_file_without_rewards_can_be_cloned_but_not_replayed(train, command, tmp_path):
    from_text(tmp_path, CLEAN.replace("reward", "note"))
    flags = {"demonstrations": tmp_path / "log.csv"}
    folder = train(**BC | flags | {"demonstration_count": "auto"}, held_out_fraction=0)
    assert np.isfinite(weights(folder)).all()
    assert "held_out_cloning_loss" not in rows(folder / "metrics.jsonl")[-1]
    status, _, errors = command("train", **QUICK | flags, algorithm="dqn", log_dir=tmp_path / "q")
    assert status == 2 and "DQN needs a column 'reward'" in errors


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"algorithm": "bc"}, "BC clones --demonstrations"),
        (CUE | {"algorithm": "bc", "replay_mean": 1}, "BC does not work with --replay_mean"),
        (CUE | {"ensemble_repeats": "1,2"}, "which member"),
    ],
)
def test_what_cannot_combine_is_refused(flags, message):
    with pytest.raises(tfrl.UserError, match=message):
        resolve(flags)


def test_fine_tuning_repeats_no_phase_and_clones_over_no_weights(train):
    flags = {
        "demonstrations": "tests.support.rules:right",
        "demonstration_count": 2,
        "cloning_patience": 1,
    }
    first = train(**flags)
    assert "Cloned in" in train.output
    train(**flags, resume=True, max_timestep=320, save_interval_step=16)
    assert {row["cloning_coefficient"] for row in rows(first / "metrics.jsonl")[1:]} == {0}
    train("second", **flags, initialize_from=first)
    assert "Cloned in" not in train.output


def test_a_converged_clone_goes_on_with_dagger(train, command):
    flags = {"algorithm": "bc", "demonstrations": "random", "demonstration_count": 2}
    flags |= {"cloning_patience": 1, "held_out_fraction": 0.5, "max_timestep": 2000}
    run = train(**flags)
    train(**flags, resume=True, dagger_rounds=1)
    assert "DAgger round 1" in train.output
    status, _, error = command("train", log_dir=run, resume=True, cloning_patience=0)
    assert status == 2 and "--dagger_rounds" in error
