"""How users' classes are found and trusted, and how their mistakes are named."""

import shutil
import sys

import numpy as np
import pytest

import tfrl
from tests.support import components
from tests.support.rig import QUICK, ROOT
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.system import imports


def own(name):
    return f"tests.support.components:{name}"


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
    folder = train(**{flag: f"{source}:{name}"}, max_timestep=16)
    further = {"resume": True, "max_timestep": 17}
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
