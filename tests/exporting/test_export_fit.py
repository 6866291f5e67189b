"""An export keeps names apart, takes only its own shapes, and says how it was checked."""

import json
import sys

import numpy as np
import pytest

import tfrl
from tests.support.envs import exchange as exchange_envs
from tests.support.rig import QUICK
from tfrl.commands.export import FORMATS
from tfrl.exporting.greedy_policy import tensor_names

ENVS = "tests.support.envs.exchange"


def signature(folder):
    return json.loads((folder / "signature.json").read_text())


@pytest.mark.quick
@pytest.mark.parametrize(
    ("keys", "names"),
    [
        (["склад", "спрос"], ["sklad", "spros"]),
        (["红方", "蓝方"], ["hongfang", "lanfang"]),
        (["größe", "grosse"], ["grosse_", "grosse"]),
        (["x+", "x-"], ["x_plus_sign", "x_hyphen_minus"]),
        (["%"], ["_percent_sign"]),
        (["Left arm", "A", "a"], ["left_arm", "a", "a_"]),
    ],
)
def test_names_stay_distinct_and_recognisable(keys, names):
    found = tensor_names("observation", [(key,) for key in keys])
    assert list(found.items()) == [
        ((key,), f"observation_{name}") for key, name in zip(keys, names, strict=True)
    ]


@pytest.mark.parametrize("kind", ["litert", "onnx"])
def test_inputs_of_other_shapes_are_never_valid(train, command, kind):
    run = train(env_type=f"{ENVS}:Warehouse", network_configuration="mlp")
    out = command("export", log_dir=run, format=kind, check_on="random")[1]
    assert "observation_sklad: float32 [batch, 2, 3], for observation['склад']" in out

    def is_valid(stock, demand):
        act = FORMATS[kind]().load(run / f"export_{kind}")
        shapes = {"observation_sklad": stock, "observation_spros": demand}
        try:
            return act({k: np.zeros(v, np.float32) for k, v in shapes.items()})["valid"].any()
        except Exception:  # Each runtime has errors of its own.
            return False

    assert is_valid((1, 2, 3), (1, 1)) and is_valid((2, 2, 3), (2, 1))
    assert not is_valid((1, 3, 2), (1, 1)) and not is_valid((1, 6), (1, 1))
    assert not is_valid((1, 4, 3), (2, 1)) and not is_valid((2, 2, 3), (1, 1))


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
    assert (
        signature(tfrl.export(run, format="onnx", check_on="random", trust_code=[layer]))[
            "global_step"
        ]
        == 32
    )
