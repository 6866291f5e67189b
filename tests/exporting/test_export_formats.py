"""ONNX and LiteRT: every kind of policy converts, guards survive, and a wrong export is refused."""

import importlib.util
import json
import runpy
import sys

import numpy as np
import pytest

import tfrl
from tfrl.commands.export import FORMATS
from tfrl.exporting.greedy_policy import GreedyPolicy
from tfrl.system.installing import install_command

PORTABLE = ("onnx", "litert")
SMALL_UPDATES = {"replay_start": 0, "minibatch_count": 1, "minibatch_size": 4}
PICTURE = {"env_type": "tests.support.envs.basic:picture", "env_kwargs": {"shape": [24, 24, 3]}}


@pytest.mark.parametrize(
    "flags",
    [
        PICTURE | {"network_configuration": "impala"},
        {
            "ensemble_repeats": "1,2",
            "ensemble_review_interval": 2,
            "network_has_internal_state": True,
        },
        {"env_type": "PointReach-v0", "algorithm": "ddpg", "env_kwargs": {"agent_count": 2}}
        | SMALL_UPDATES,
        {"env_type": "Taxi-v4", "novelty": "rnd", "training_state_size": 2, "activation": "elu"},
    ],
    ids=["images", "ensemble", "groups", "categories and novelty"],
)
def test_each_kind_of_policy_passes_its_check(train, command, flags):
    run = train(**flags, max_episode_steps=20)
    for kind in PORTABLE:
        status, out, error = command("export", log_dir=run, format=kind)
        assert status == 0 and "real episodes" in out, error
        assert float(out.split("largest difference is ")[1].split()[0]) < 1e-4


def test_rows_that_cannot_be_decided_are_flagged(train):
    run = train(env_type="tests.support.envs.basic:Masked")
    seen = np.float32([[0], [np.nan], [-np.inf], [0]])
    mask = np.array([[False, False, True]] * 3 + [[False] * 3])
    for kind in PORTABLE:
        outputs = FORMATS[kind]().load(tfrl.export(run, format=kind))(
            {"observation": seen, "action_mask": mask}
        )
        assert (
            outputs["valid"].tolist() == [True, False, False, False] and outputs["action"][0] == 2
        )
    assert b"Flex" not in (run / "export_litert/policy.tflite").read_bytes()


def test_an_export_that_acts_differently_leaves_the_older_one(train, command, monkeypatch):
    run, decode = train(learning_rate=0.1), GreedyPolicy._decode
    before = (tfrl.export(run, format="onnx") / "policy.onnx").read_bytes()
    monkeypatch.setattr(GreedyPolicy, "_decode", lambda self, policy: decode(self, -policy))
    status, _, error = command("export", log_dir=run, format="onnx")
    assert status == 2 and "'action' differs" in error
    assert (run / "export_onnx/policy.onnx").read_bytes() == before and not list(
        run.glob(".export*")
    )


def test_an_export_needs_no_environment(train, command):
    path = train(env_type="tests.support.envs.basic:Mixed", history_input=True) / "config.json"
    path.write_text(
        path.read_text().replace("tests.support.envs.basic:Mixed", "tests.support.envs.basic:Gone")
    )
    status, out, error = command("export", log_dir=path.parent, format="onnx")
    assert status == 0 and "random observations" in out and "without the environment" in error


def test_check_on_random_leaves_the_environment_alone_and_formats_do_not_mix(train, command):
    run = train()
    status, out, error = command("export", log_dir=run, check_on="random", format="litert")
    assert status == 0 and "random observations" in out and "Playing" not in out
    status, _, error = command("export", log_dir=run, output=run / "export_litert")
    assert status == 2 and "another --output" in error


def test_a_layer_that_is_random_when_acting_exports_as_unchecked(train, command):
    run = train(
        algorithm="dqn", network_configuration="tests.support.layers:AlwaysNoisy", **SMALL_UPDATES
    )
    status, out, error = command("export", log_dir=run)
    assert status == 0 and "NOT CHECKED" in error and "largest difference" not in out
    assert json.loads((run / "export/signature.json").read_text())["check"] is None


def test_a_layer_that_needs_a_fixed_batch_still_makes_a_saved_model(train, command):
    run = train(network_configuration="tests.support.layers:KnowsItsBatch")
    status, _, error = command("export", log_dir=run)
    assert status == 0 and "one by one" in error
    status, _, error = command("export", log_dir=run, format="litert")
    assert status == 2 and "Your layer" in error and not (run / "export_litert").exists()


def test_a_missing_converter_names_its_extra(train, command, monkeypatch):
    run = train()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    for kind in PORTABLE:
        assert install_command(kind) in command("export", log_dir=run, format=kind)[2]


def test_the_signature_describes_ataris_preprocessing(train):
    run = train(env_type="ALE/Pong-v5", preset="auto", max_episode_steps=20, max_timestep=16)
    signature = json.loads((tfrl.export(run, format="litert") / "signature.json").read_text())
    assert signature["atari_preprocessing"]["frame_skip"] == 4
    assert signature["inputs"]["observation"] == {"dtype": "uint8", "shape": [None, 84, 84]}


def test_the_examples_reach_the_policys_return(train, monkeypatch, capsys):
    run = train(env_type="CartPole-v1", env_backend="gymnasium")
    expected = tfrl.test(run, {"episode_seed": 0, "show_episodes": "none"}).mean_return
    for kind in PORTABLE:
        model = tfrl.export(run, format=kind) / FORMATS[kind].files[0]
        monkeypatch.setattr(sys, "argv", ["example", str(model)])
        runpy.run_path(f"examples/{kind}_policy.py")
        assert f"Return: {expected}" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_the_general_presets_activation_converts_for_one_agent_of_several(train, kind):
    run = train(env_type="tests.support.envs.games:Unequal", activation="silu", central_critic=True)
    folder = tfrl.export(run, format=kind, agent="picker")
    assert set(json.loads((folder / "signature.json").read_text())["outputs"]) == {
        "action",
        "valid",
    }
