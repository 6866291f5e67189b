"""Runs that learn from demonstrations: cloning, the warm start, and replay."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.support.recorded import RIGHT
from tests.support.rig import QUICK, rows
from tests.support.weights import assert_same_weights
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.demonstrations_file import read_demonstrations
from tfrl.runs.folder import RunFolder
from tfrl.training.demonstrations import cloning
from tfrl.training.replay import TransitionReplay

CUE = {
    "env_type": "tests.support.envs.basic:Bandit",
    "demonstrations": "tests.support.rules:follow_cue",
}
QUICKLY = {"compilation": "graph", "demonstration_count": 30, "cloning_patience": 2}
BC = QUICKLY | {"algorithm": "bc", "max_timestep": 100, "learning_rate": 0.03}
FEW = {"episode_count": 8, "show_episodes": "none"}


@pytest.fixture
def short_epochs(monkeypatch):
    monkeypatch.setattr(cloning, "_FEWEST_STEPS", 2)


@pytest.fixture
def brief_cloning(short_epochs, monkeypatch):
    """No epoch after the first counts as progress."""
    monkeypatch.setattr(cloning, "_LEAST_GAIN", 0.99)


@pytest.mark.parametrize(
    ("flags", "least"),
    [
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
    ids=["numbers", "masks and memory"],
)
def test_a_clone_does_what_its_teacher_does(train, flags, least):
    folder = train(**BC | flags, validation_episode_count=0)
    assert tfrl.test(folder, FEW).mean_return >= least
    last = rows(folder / "metrics.jsonl")[-1]
    assert "held_out_cloning_loss" in last and last["episode_count"] == 0


def test_cloning_stops_early_with_its_best_weights_and_resumes_exactly(
    train, command, monkeypatch, short_epochs
):
    def rising_in_each_round(self, samples):
        return {"cloning_loss": 1.0 + self._agent.global_step % 6}

    monkeypatch.setattr(cloning.Cloner, "_losses", rising_in_each_round)
    flags = BC | {"demonstrations": "random", "demonstration_count": 6, "compilation": "eager"}
    flags |= {"dagger_rounds": 1, "label_smoothing": 0, "held_out_fraction": 0.3}
    flags |= {"max_timestep": 5000, "save_interval_step": 2, "validation_episode_count": 0}
    flags |= {"checkpoints_to_keep": 6}
    whole = train("whole", **flags)
    last = Checkpoints(RunFolder(whole)).latest()
    assert last.global_step == 2 * 3 * 2  # In each round, the first epoch and two of patience.
    assert "DAgger round 1" in train.output
    rounds = [each.dagger_round for each in read_demonstrations(RunFolder(whole))]
    assert rounds == [0] * 6 + [1] * 6
    best, later = (Checkpoints(RunFolder(whole)).choose(step).weights for step in ("8", "10"))
    for name in (each for each in best if each.startswith("actor")):
        assert_array_equal(last.weights[name], best[name])
    assert not all(np.array_equal(best[k], later[k]) for k in best if k.startswith("actor"))
    assert "stopped falling" in command("train", log_dir=whole, max_timestep=10**6, resume=True)[1]

    def interrupted_near_the_end(self, step, epoch=cloning.Cloner.epoch):
        if step == last.global_step - 2 * self.steps_per_epoch:
            signal.raise_signal(signal.SIGTERM)
        return epoch(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(cloning.Cloner, "epoch", interrupted_near_the_end)
        assert command("train", **QUICK | flags, log_dir=whole.parent / "parts")[0] == 130
    assert_same_weights(train("parts", **flags), whole)


def test_a_converged_clone_goes_on_with_dagger(train, command, brief_cloning):
    flags = {"algorithm": "bc", "demonstrations": "random", "demonstration_count": 2}
    flags |= {"cloning_patience": 1, "held_out_fraction": 0.5, "max_timestep": 2000}
    run = train(**flags)
    train(**flags, resume=True, dagger_rounds=1)
    assert "DAgger round 1" in train.output
    status, _, error = command("train", log_dir=run, resume=True, cloning_patience=0)
    assert status == 2 and "--dagger_rounds" in error


def test_ppo_starts_from_the_clone_and_holds_it_while_the_critic_learns(train, monkeypatch):
    monkeypatch.setattr(cloning, "_LEAST_GAIN", 0.02)
    flags = CUE | QUICKLY | {"critic_warmup_steps": 32, "cloning_decay_steps": 64}
    flags |= {"cloning_coefficient": 0.4, "save_interval_step": 16, "checkpoints_to_keep": 9}
    flags |= {"cloning_patience": 1, "validation_episode_count": 0}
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


def test_fine_tuning_repeats_no_phase_and_clones_over_no_weights(train, brief_cloning):
    flags = {"demonstrations": RIGHT, "demonstration_count": 2, "cloning_patience": 1}
    first = train(**flags)
    assert "Cloned in" in train.output
    # With this budget, a new run's cloning term would last for 64 steps.
    train(**flags, resume=True, max_timestep=256, batch_size=128)
    assert "Cloned in" not in train.output
    assert rows(first / "metrics.jsonl")[-1]["cloning_coefficient"] == 0
    train("second", **flags, initialize_from=first, max_timestep=16)
    assert "Cloned in" not in train.output


def test_an_asynchronous_run_with_novelty_is_fine_tuned_too(train, brief_cloning):
    flags = {"algorithm": "a3c", "thread_count": 1, "novelty": "episodic", "intrinsic_size": 4}
    flags |= {"demonstrations": RIGHT, "demonstration_count": 2, "cloning_patience": 1}
    flags |= {"cloning_coefficient": 0.4, "cloning_decay_steps": 10**9, "label_smoothing": 0}
    (last,) = rows(train(**flags, max_timestep=64) / "metrics.jsonl")
    assert "Cloned in" in train.output and last["skipped_steps"] == 0
    assert last["cloning_coefficient"] == pytest.approx(0.4)
    assert last["cloning_loss"] == pytest.approx(np.log(2), abs=0.1)  # It has hardly begun.


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "sac", "env_type": "tests.support.envs.basic:Target"},
        {"algorithm": "td3", "env_type": "tests.support.envs.basic:Goals", "hindsight": True},
        {"algorithm": "dqn", "env_type": "tests.support.envs.basic:Masked"},
    ],
    ids=lambda flags: flags["algorithm"],
)
def test_off_policy_algorithms_replay_them_in_half_of_each_update(train, monkeypatch, flags):
    widths, relabel = set(), TransitionReplay._relabelled

    def counted(self, drawn, store):
        widths.add(("shown" if store is self._demonstrations else "own", drawn.ids.shape[1]))
        return relabel(self, drawn, store)

    monkeypatch.setattr(TransitionReplay, "_relabelled", counted)
    updates = {"replay_start": 8, "minibatch_count": 1, "minibatch_size": 4}
    folder = train(**flags, **updates, demonstrations="random", demonstration_count=4)
    assert widths == {("shown", 2), ("own", 2)}
    assert rows(folder / "metrics.jsonl")[-1]["skipped_steps"] == 0


def test_a_file_without_rewards_can_be_cloned_but_not_replayed(
    train, command, tmp_path, short_epochs
):
    log = tmp_path / "log.csv"
    log.write_text("episode,observation[0],observation[1],action\na,1,0,1\na,2,1,0\nb,3,0,1\n")
    flags = {"algorithm": "bc", "learning_rate": 0.1, "max_timestep": 12, "held_out_fraction": 0}
    folder = train(**flags, demonstrations=log)
    assert "the same choices in 100" in train.output
    assert "held_out_cloning_loss" not in rows(folder / "metrics.jsonl")[-1]
    status, _, errors = command(
        "train", **QUICK, demonstrations=log, algorithm="dqn", log_dir=tmp_path / "q"
    )
    assert status == 2 and "DQN needs a column 'reward'" in errors
