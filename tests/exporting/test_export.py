"""`tfrl export`: where it writes, how it checks, and what it refuses."""

import importlib.util
import json
import sys

import pytest

import tfrl
from tests.support.envs import exchange as exchange_envs
from tests.support.recorded import MIXED, copy_of
from tests.support.rig import QUICK
from tfrl.exporting.greedy_policy import GreedyPolicy
from tfrl.system.installing import install_command

ENVS = "tests.support.envs.exchange"


@pytest.fixture
def run(shared_run, tmp_path):
    return copy_of(shared_run(save_interval_step=16), tmp_path)


def signature(folder):
    return json.loads((folder / "signature.json").read_text())


def test_export_takes_a_checkpoint_and_replaces_only_exports(run, command, tmp_path):
    output = tmp_path / "deep/model"
    flags = {"log_dir": run, "format": "onnx"}
    for checkpoint, step in (("16", 16), ("latest", 32)):
        status, out, _ = command("export", **flags, output=output, checkpoint=checkpoint)
        assert status == 0 and f"from step {step}" in out
        assert signature(output)["global_step"] == step
    assert "another --output" in command("export", log_dir=run, output=output)[2]
    (output / "notes.txt").write_text("mine")
    for taken in (output, run, output / "notes.txt"):
        assert "another --output" in command("export", **flags, output=taken)[2]
    assert "can be latest" in command("export", **flags, checkpoint="5")[2]
    assert (output / "notes.txt").exists() and not list(run.glob("export*"))


def test_an_export_that_acts_differently_leaves_the_older_one(run, command, monkeypatch):
    decode = GreedyPolicy._decode
    before = (tfrl.export(run, format="onnx") / "policy.onnx").read_bytes()
    monkeypatch.setattr(GreedyPolicy, "_decode", lambda self, policy: decode(self, -policy))
    status, _, error = command("export", log_dir=run, format="onnx")
    assert status == 2 and "'action' differs" in error
    assert (run / "export_onnx/policy.onnx").read_bytes() == before
    assert not list(run.glob(".export*"))


def test_check_on_random_leaves_the_environment_alone_and_keys_are_named(train, command):
    run = train(env_type=f"{ENVS}:Warehouse", network_configuration="mlp", max_timestep=16)
    status, out, _ = command("export", log_dir=run, format="onnx", check_on="random")
    assert status == 0 and "random observations" in out and "Playing" not in out
    assert "observation_sklad: float32 [batch, 2, 3], for observation['склад']" in out


def test_an_environment_that_is_gone_gives_way_to_random_observations(
    shared_run, command, tmp_path
):
    path = copy_of(shared_run(**MIXED), tmp_path) / "config.json"
    path.write_text(path.read_text().replace("basic:Mixed", "basic:Gone"))
    status, out, error = command("export", log_dir=path.parent, format="onnx")
    assert status == 0 and "random observations" in out and "without the environment" in error


def test_a_layer_that_is_random_when_acting_exports_as_unchecked(train, command):
    run = train(
        algorithm="dqn",
        network_configuration="tests.support.layers:AlwaysNoisy",
        replay_start=0,
        minibatch_count=1,
        max_timestep=16,
    )
    status, out, error = command("export", log_dir=run)
    assert status == 0 and "NOT CHECKED" in error and "largest difference" not in out
    assert signature(run / "export")["check"] is None


def test_a_layer_that_needs_a_fixed_batch_still_makes_a_saved_model(train, command):
    run = train(network_configuration="tests.support.layers:KnowsItsBatch", max_timestep=16)
    status, _, error = command("export", log_dir=run)
    assert status == 0 and "one by one" in error
    status, _, error = command("export", log_dir=run, format="litert")
    assert status == 2 and "Your layer" in error and not (run / "export_litert").exists()


def test_a_missing_converter_names_its_extra(run, command, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    for kind in ("onnx", "litert"):
        assert install_command(kind) in command("export", log_dir=run, format=kind)[2]


def test_export_and_record_refuse_an_environment_of_other_spaces(train, command, tmp_path):
    run, other = train(env_type=f"{ENVS}:Dial"), f"{ENVS}:WideDial"
    for name in ("export", "record"):
        status, _, error = command(name, log_dir=run, env_type=other, output=tmp_path / name)
        assert status == 2 and "Box(-1.0, 1.0" in error and "Box(-5.0, 5.0" in error
        assert not (tmp_path / name).exists()
    status, _, error = command("export", log_dir=run, env_type=f"{ENVS}:Gone")
    assert status == 2 and "Gone" in error and not (run / "export").exists()


def test_a_run_plays_only_behind_the_wrappers_that_shape_what_it_sees(train, command, tmp_path):
    run = train(env_type=f"{ENVS}:Sampled", env_wrappers=f"{ENVS}:Mirrored,{ENVS}:Doubled")
    flags = {"log_dir": run, "output": tmp_path / "data", "episode_count": 1}
    status, _, error = command("record", env_wrappers="", **flags)
    assert status == 2 and "changed by Mirrored" in error
    assert command("record", env_wrappers=f"{ENVS}:Mirrored", **flags)[0] == 0


def test_an_unnamed_environment_is_passed_to_export_again(tmp_path, caplog):
    def make():
        return exchange_envs.Sampled()

    flags = {name: value for name, value in QUICK.items() if name != "env_type"}
    run = tfrl.train(make, flags | {"log_dir": tmp_path}).log_dir
    assert signature(tfrl.export(run, format="onnx"))["check"]["on"] == "random observations"
    assert "`env`" in caplog.text
    checked = signature(tfrl.export(run, format="onnx", env=make))["check"]
    assert checked["on"] == "decisions of real episodes" and checked["largest_difference"] < 1e-4


def test_python_callers_can_trust_a_runs_code(train, tmp_path, monkeypatch):
    layer = tmp_path / "elsewhere/layer.py"
    layer.parent.mkdir()
    layer.write_text("from tests.support.layers import Normed\n")
    search_path = list(sys.path)
    run = train(network_configuration=f"{layer}:Normed")
    sys.path[:] = search_path  # As in a new process.
    monkeypatch.setattr("tfrl.system.imports.loaded_files", {})
    for function in (tfrl.load_policy, tfrl.export):
        with pytest.raises(tfrl.UserError, match="trust_code"):
            function(run)
    assert tfrl.load_policy(run, trust_code=layer).global_step == 32
    export = tfrl.export(run, format="onnx", check_on="random", trust_code=[layer])
    assert signature(export)["global_step"] == 32
