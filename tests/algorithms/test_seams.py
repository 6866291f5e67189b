"""A user's own algorithm, loss term and logger."""

import json
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.support import components
from tests.support.rig import QUICK, ROOT, ReplayRig, Rig, rows
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.system import imports

SGD = {"optimizer": "sgd", "learning_rate": 0.1, "max_gradient_norm": 0}


def own(name):
    return f"tests.support.components:{name}"


def settings_of(folder):
    return json.loads((folder / "config.json").read_text())["config"]


def change_of(prefix=("actor", "critic"), **flags):
    rig = Rig(**SGD | flags)
    before = rig.weights(prefix)
    rig.learn()
    return rig.weights(prefix) - before


@pytest.mark.quick
def test_an_algorithm_is_trained_tested_drawn_and_exported(train, command):
    folder = train(algorithm="tests/support/components.py:Stateful", show_episodes="best")
    assert "Stateful on tests.support.envs.basic:Corridor" in train.output
    assert rows(folder / "metrics.jsonl")[-1]["updates"] == 1.5
    assert list(folder.glob("episodes/*/episode.gif"))
    assert command("test", log_dir=folder, episode_count=2, show_episodes="none")[0] == 0
    served = tf.saved_model.load(str(tfrl.export(folder))).signatures["serving_default"]
    observation = np.float32([2, 1])
    exported = served(observation=tf.constant(observation[None]))["action"][0]
    assert exported == tfrl.load_policy(folder).act(observation)


def test_an_algorithms_defaults_yield_to_the_command_line(train):
    assert settings_of(train(algorithm=own("Reinforce")))["gamma"] == 0.75
    assert settings_of(train("given", algorithm=own("Reinforce"), gamma=0.5))["gamma"] == 0.5


def test_algorithm_kwargs_reach_the_constructor():
    plain = change_of(algorithm=own("Reinforce"))
    doubled = change_of(algorithm=own("Reinforce"), algorithm_kwargs={"scale": 2})
    assert np.abs(plain).max() > 0.01
    assert_allclose(doubled, 2 * plain, atol=1e-6)


def test_a2c_can_be_written_through_the_public_seam():
    flags = {"gamma": 0.9, "entropy_coefficient": 0.1, "normalize_advantages": False}
    built_in = change_of(algorithm="a2c", value_coefficient=1, **flags)
    assert_allclose(change_of(algorithm=own("Reinforce"), **flags), built_in, atol=1e-6)


@pytest.mark.parametrize("compilation", ["eager", "xla"])
def test_minimize_trains_what_it_is_told_to_and_when(compilation):
    rig, moves = Rig(algorithm=own("TwoPhases"), compilation=compilation), []
    for _ in range(3):
        before = [rig.weights(side) for side in ("actor", "critic")]
        rig.learn()
        after = [rig.weights(side) for side in ("actor", "critic")]
        moves.append([(old != new).any() for old, new in zip(before, after, strict=True)])
    assert moves == [[False, True], [True, True], [False, True]]


def test_an_algorithms_own_critic_is_trained_beside_the_networks():
    rig = Rig(algorithm=own("OwnCritic"))
    rig.learn(2)
    optimizers = rig.global_agent.learner.optimizers
    assert [optimizers.step_count(k) for k in ("actor", "critic", "algorithm_critic")] == [2] * 3


def test_a_critics_own_step_is_left_out_of_replay_by_flag():
    rig = ReplayRig(algorithm=own("TwoPhases"), train_critic_when_replaying=False).fill()
    rig.learn()
    before = rig.weights("critic"), rig.weights("actor")
    assert len(rig.replay_due()) > 1
    assert_array_equal(rig.weights("critic"), before[0])
    assert (rig.weights("actor") != before[1]).any()


@pytest.mark.parametrize(
    "flags", [{"algorithm": "a3c", "compilation": "graph"}, {"asynchronous": True}], ids=str
)
def test_a_counter_misses_no_threads_update(flags):
    rig = Rig(loss_terms=own("Noisy"), thread_count=2, **flags)
    for thread in (0, 1, 1, 0):
        rig.workers[thread].agent.update(rig.collect(thread).batch)
    assert rig.global_agent.variables["term_noisy/updates/0"].numpy() == 4


def test_a_terms_own_generator_follows_the_seed_and_is_saved(caplog):
    def draws(seed, compilation="eager"):
        rig = Rig(loss_terms=own("Noisy"), seed=seed, compilation=compilation)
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


def test_an_off_policy_algorithm_learns_the_true_action_values(train):
    flags = {
        "env_type": "tests.support.envs.basic:Bandit",
        "compilation": "graph",
        "learning_rate": 0.05,
    }
    flags |= {"replay_start": 32, "minibatch_size": 32, "minibatch_count": 8, "max_timestep": 600}
    folder = train(algorithm=own("SoftQ"), normalize_rewards=False, max_gradient_norm=0.5, **flags)
    weights = Checkpoints(RunFolder(folder)).latest().weights
    assert_allclose(weights["algorithm_q/1"], [0.5, 0.5], atol=0.15)
    assert tfrl.test(folder, {"episode_count": 20, "show_episodes": "none"}).mean_return == 1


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
        },
    ],
    ids=["a3c", "asynchronous", "td3", "off-policy", "ensemble", "masks, memory, novelty, replay"],
)
def test_the_seams_combine_with_the_other_features(train, flags):
    if "replay_start" in flags:
        flags = flags | {"minibatch_count": 2, "minibatch_size": 8, "batch_size": 8}
    folder = train(loss_terms=own("Tracker"), max_timestep=48, learning_rate=0.05, **flags)
    row = rows(folder / "metrics.jsonl")[-1]
    assert np.isfinite(row["tracking_loss"]) and not row["skipped_steps"]
    assert Checkpoints(RunFolder(folder)).latest().weights["term_tracking/level/0"] > 0.04


def test_a_term_steers_a_deterministic_actor(train):
    flags = {"algorithm": "ddpg", "env_type": "tests.support.envs.basic:Target", "replay_start": 8}
    flags |= {"compilation": "graph", "learning_rate": 0.02, "max_timestep": 400}
    flags |= {"minibatch_count": 4, "minibatch_size": 16}
    policy = tfrl.load_policy(train(loss_terms=own("HalfThrottle"), **flags))
    assert policy.act(np.float32([-1])) == pytest.approx(17.5, abs=0.3)


def test_own_variables_and_frozen_policies_resume_bit_for_bit(train):
    flags = {"algorithm": own("Stateful"), "loss_terms": own("Tracker"), "env_type": "CartPole-v1"}
    flags |= {"batch_size": 4, "learning_rate": 0.05}
    unbroken = Checkpoints(RunFolder(train("unbroken", **flags))).latest().weights
    train(**flags, max_timestep=16)
    resumed = Checkpoints(RunFolder(train(**flags, resume=True))).latest().weights
    assert unbroken["algorithm_updates/0"] == 4 and resumed.keys() == unbroken.keys()
    for name, values in unbroken.items():
        assert_array_equal(resumed[name], values, name)


def test_classes_pass_from_python_and_are_needed_only_to_resume(tmp_path):
    class Local(components.Reinforce):
        pass

    class Term(components.ValueSum):
        pass

    class Steps:
        def log(self, global_step, metrics):
            logged.append((global_step, "term_loss" in metrics))

    logged, classes = [], {"algorithm": Local, "loss_terms": [Term], "loggers": [Steps]}
    folder = tfrl.train(config=QUICK | classes | {"log_dir": tmp_path}).log_dir
    assert logged == [(32, True)]
    further = {"log_dir": folder, "max_timestep": 48, "resume": True}
    assert tfrl.train(config=further | classes).global_step == 48
    assert tfrl.test(folder, {"episode_count": 1, "show_episodes": "none"}).global_step == 48
    assert tfrl.load_policy(folder).act(np.float32([0, 0])) in (0, 1)


@pytest.mark.parametrize(
    ("flag", "name", "needs_trust"),
    [
        ("algorithm", "Reinforce", {"train", "test", "export"}),
        ("loss_terms", "ValueSum", {"train"}),
        ("loggers", "Printer", {"train"}),
    ],
)
def test_a_file_from_elsewhere_runs_only_if_it_is_trusted(
    train, command, tmp_path, monkeypatch, flag, name, needs_trust
):
    (tmp_path / "elsewhere").mkdir()
    source = shutil.copy(ROOT / "tests/support/components.py", tmp_path / "elsewhere/mine.py")
    folder = train(**{flag: f"{source}:{name}"})
    further = {"resume": True, "max_timestep": 33}
    commands = {
        "train": further,
        "test": {"episode_count": 1, "show_episodes": "none"},
        "export": {},
    }
    for each, flags in commands.items():
        monkeypatch.setattr(imports, "loaded_files", {})
        monkeypatch.setattr(sys, "path", [p for p in sys.path if p != str(source.parent)])
        status, _, error = command(each, log_dir=folder, **flags)
        assert (f"--trust_code={source}" in error) == (each in needs_trust) == (status == 2)
        assert status == 2 or not imports.loaded_files

    source.write_text(source.read_text() + "# An edit.\n")
    for each in ("test", "train"):
        status, _, error = command(each, log_dir=folder, trust_code=source, **commands[each])
        assert status == 0 and ("has been edited" in error) == (each in needs_trust)


@pytest.mark.quick
def test_a_logger_hears_all_that_the_runs_own_files_do(train):
    loggers = f"{own('Transcript')},tensorboard,{own('Printer')}"
    folder = train(loggers=loggers, save_interval_step=16, show_episodes="best", gamma=0.5)
    start, *calls, close = rows(folder / "transcript.jsonl")
    assert (start["hook"], start["gamma"], close["hook"]) == ("start", 0.5, "close")
    heard = [
        (c["global_step"], c["loss"], c["validation_step"]) for c in calls if c["hook"] == "log"
    ]
    stored = rows(folder / "metrics.jsonl")
    assert heard == [(r["global_step"], r["loss"], r["validation_step"]) for r in stored]
    files = {each["name"]: each["exists"] for each in calls if each["hook"] == "log_file"}
    assert {"step_000000016.npz", "episode.gif", "index.html"} <= files.keys()
    assert all(files.values()) and "printer at 32" in train.output


def test_a_failing_logger_costs_one_warning_and_not_the_run(train):
    folder = train(loggers=own("Unreliable"), save_interval_step=16)
    assert train.output.count("Unreliable.log") == 1 and "the server is down" in train.output
    assert Checkpoints(RunFolder(folder)).steps() == [16, 32]


def test_a_logger_is_closed_when_the_run_fails(command, tmp_path):
    flags = {
        "env_type": "tests.support.envs.basic:Faulty",
        "env_kwargs": {"fault": "raise", "at": 20},
    }
    flags |= {"loggers": own("Transcript"), "max_timestep": 99, "log_dir": tmp_path}
    assert command("train", **QUICK | flags)[0] != 0
    assert rows(tmp_path / "transcript.jsonl")[-1]["hook"] == "close"


@pytest.mark.parametrize(
    ("flag", "name", "cause"),
    [
        ("algorithm", "NoLoss", "must define loss"),
        ("algorithm", "ValueSum", "subclass of tfrl.Algorithm"),
        ("algorithm", "UnknownDefault", "learning_rate"),
        ("algorithm", "WrongShape", "Sum over any further axes"),
        ("algorithm", "NoKey", "without 'loss'"),
        ("algorithm", "Detached", "does not depend on any weight"),
        ("algorithm", "NeverSteps", "must call self.minimize"),
        ("algorithm", "Misspelt", "logprob"),
        ("algorithm", "TrainsNothingKnown", "It can train actor, critic"),
        ("algorithm", "OnlyContinuous", "It needs a Box, not Discrete(2)"),
        ("loss_terms", "Reinforce", "subclass of tfrl.LossTerm"),
        ("loss_terms", "OnlyReplayed", "would never be used"),
        ("loss_terms", "Constant", "Constant: Its loss does not depend on any weight"),
        ("loss_terms", "CountsInPython", "changes self.count"),
        ("loss_terms", "UsesNumpy", "TensorFlow's operations"),
        ("loss_terms", "Branches", "tf.where"),
        ("loss_terms", "LayerInLoss", "build()"),
        ("loss_terms", "FreezesEarly", "Move this line to build()"),
        ("loss_terms", "ReturnsNothing", "None"),
        ("loss_terms", "TakesName", "logs 'value_loss'"),
        ("loss_terms", "NeedsArgument", "'size'"),
        ("loggers", "NeedsArgument", "'size'"),
        ("loggers", "Reinforce", "must define log"),
        ("loggers", "WrongSignature", "log(self, global_step, metrics)"),
        ("loggers", "CannotStart", "no key"),
    ],
)
@pytest.mark.quick
def test_a_mistake_is_named_with_its_class_before_any_training(
    command, tmp_path, flag, name, cause
):
    flags = {flag: own(name), "compilation": "graph", "log_dir": tmp_path / "run"}
    status, _, error = command("train", **QUICK | flags)
    assert status == 2 and name in error and cause in error, error
    assert "Traceback" not in error and not Checkpoints(RunFolder(tmp_path / "run")).steps()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"algorithm": "trpo"}, "ppo, a2c"),
        ({"loss_terms": "entropi"}, "entropy"),
        ({"loggers": "neptune"}, "tensorboard"),
        ({"algorithm_kwargs": {"scale": 2}}, "--algorithm_kwargs"),
        ({"algorithm": own("Reinforce"), "algorithm_kwargs": {"size": 2}}, "'size'"),
        ({"loss_terms": own("ValueSum"), "loss_weights": "1,2"}, "--loss_weights"),
    ],
    ids=str,
)
def test_a_wrong_choice_is_refused(command, tmp_path, flags, message):
    status, _, error = command("train", **QUICK | flags, log_dir=tmp_path / "run")
    assert status == 2 and message in error, error
