"""Every kind of policy converts to every format, acts as the tester, and keeps its guards."""

import functools
import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrl
from tests.support.envs import basic as envs
from tests.support.recorded import PONG, copy_of
from tests.support.rig import rows
from tfrl.commands.export import FORMATS
from tfrl.exporting.greedy_policy import tensor_names

PORTABLE = ("onnx", "litert")
SMALL_UPDATES = {"replay_start": 0, "minibatch_count": 1, "minibatch_size": 4}
CASES = {
    "Mixed": {
        "network_has_internal_state": True,
        "frame_stack": 2,
        "history_input": True,
        "auxiliary_tasks": "pixel_control",
    },
    "Target": {"algorithm": "sac", "network_configuration": "tests.support.layers:Normed"}
    | SMALL_UPDATES,
    "Buttons": {"algorithm": "dqn", "frame_stack": 2} | SMALL_UPDATES,
    "Bandit": {
        "network_has_internal_state": True,
        "recurrent_cell": "gru",
        "parameters_type": "float64",
        "normalize_observations": False,
    },
}


@pytest.fixture(scope="module")
def exported(shared_run, tmp_path_factory):
    """Gives a case's run, with an export in each format."""

    @functools.cache
    def run_of(name):
        flags = {"env_type": f"tests.support.envs.basic:{name}", "learning_rate": 0.03}
        trained = shared_run(**flags, **CASES[name], max_timestep=16)
        run = copy_of(trained, tmp_path_factory.mktemp(name))
        for kind in FORMATS:
            tfrl.export(run, format=kind, output=run / kind)
        return run

    return run_of


def blank_inputs(export, rows):
    declared = signature(export)["inputs"]
    inputs = {k: np.zeros([rows, *v["shape"][1:]], v["dtype"]) for k, v in declared.items()}
    inputs["action_mask"][:] = True
    return inputs


def signature(folder):
    return json.loads((folder / "signature.json").read_text())


def assert_same(action, logged):
    if isinstance(logged, dict):
        assert action.keys() == logged.keys()
        for name in logged:
            assert_same(action[name], logged[name])
    else:
        assert np.shape(action) == np.shape(logged)
        assert_allclose(action, logged, rtol=1e-5, atol=1e-6)


def assert_loaded_policy_repeats(run, name, seeds, logs):
    policy, env = tfrl.load_policy(run), getattr(envs, name)()
    for seed, log in zip(seeds, logs, strict=True):
        seen, reward = env.reset(seed=seed)[0], None
        policy.reset()
        for row in log:
            mask = env.action_masks() if hasattr(env, "action_masks") else None
            action = policy.act(seen, mask, reward=reward)
            assert_same(action, row["action"])
            seen, reward, *_ = env.step(action)


def test_a_process_without_tfrl_and_a_loaded_policy_act_as_the_tester(exported, command):
    jobs, logs = {kind: [] for kind in (*PORTABLE, "savedmodel")}, []
    for name in CASES:
        run = exported(name)
        command("test", log_dir=run, episode_count=2, show_episodes="all", save_episode_gif=False)
        seeds = [row["seed"] for row in rows(run / "test_results_16.log")]
        logs.append([rows(next(run.glob(f"episodes/*episode{n}/*.log"))) for n in range(2)])
        assert_loaded_policy_repeats(run, name, seeds, logs[-1])
        for kind in jobs:
            assert signature(run / kind)["check"]["on"] == "decisions of real episodes"
            jobs[kind].append([str(run / kind), name, seeds])
    every_job = json.dumps([job for each in jobs.values() for job in each])
    player = [sys.executable, "tests/support/exported_player.py", every_job]
    played = subprocess.run(player, capture_output=True, text=True)
    assert played.returncode == 0, played.stderr
    for steps, episodes in zip(json.loads(played.stdout), logs * len(jobs), strict=True):
        for column, log in enumerate(episodes):
            for outputs, row in zip(steps, log, strict=True):
                own = {k: v[column] for k, v in outputs.items()}
                assert_allclose(own.pop("value"), row["value"], atol=1e-4)
                assert_allclose(own.pop("reward"), row["extrinsic_reward"], atol=1e-4)
                assert_same(own.get("action", own), row["action"])


def test_a_saved_model_raises_for_a_bad_mask_and_an_unknown_category(exported):
    export = exported("Mixed") / "savedmodel"
    model, good = tf.saved_model.load(str(export)), blank_inputs(export, 2)
    good["action_mask"] = np.array([[1, 0, 0, 0, 1], [0, 0, 1, 1, 0]], bool)
    for act in (model.signatures["serving_default"], model.act):
        assert act(**good)["action_mask_"].numpy().tolist() == [[-1, 6], [1, 5]]
        with pytest.raises((TypeError, ValueError), match="action_mask"):
            act(**{name: each for name, each in good.items() if name != "action_mask"})
        for wrong, cause in (
            ({"action_mask": np.zeros((2, 5), bool)}, "every option"),
            ({"action_mask": np.ones((3, 5), bool)}, "batch size"),
            ({"observation_far_away_0": np.array([-1, 2])}, "unknown category"),
            ({"observation_far_away_0": np.array([-2, 1])}, "unknown category"),
        ):
            with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
                act(**good | wrong)


@pytest.mark.parametrize("kind", PORTABLE)
def test_rows_that_cannot_be_decided_are_flagged(exported, kind):
    export = exported("Buttons") / kind
    inputs = blank_inputs(export, 4)
    inputs["observation_x"][1:3, 0] = np.nan, -np.inf
    inputs["action_mask"][0], inputs["action_mask"][3, 5:] = [0, 0, 1, 1, 0, 0, 1], False
    outputs = FORMATS[kind]().load(export)(inputs)
    assert outputs["valid"].tolist() == [True, False, False, False]
    assert outputs["action_move"][0].tolist() == [1, 5] and outputs["action_say"][0] == 1
    assert b"Flex" not in (export / FORMATS[kind].files[0]).read_bytes()


@pytest.mark.parametrize("kind", PORTABLE)
def test_inputs_of_other_shapes_are_never_valid(exported, kind):
    export = exported("Buttons") / kind

    def is_valid(board, rows):
        inputs = blank_inputs(export, rows) | {"observation_board": np.zeros(board, np.uint8)}
        try:
            return FORMATS[kind]().load(export)(inputs)["valid"].any()
        except Exception:  # Each runtime has errors of its own.
            return False

    assert is_valid((1, 3, 3, 2), 1) and is_valid((2, 3, 3, 2), 2)
    assert not is_valid((1, 3, 2, 3), 1) and not is_valid((1, 18), 1)
    assert not is_valid((1, 6, 3, 2), 2) and not is_valid((2, 3, 3, 2), 1)


@pytest.mark.parametrize(
    "flags",
    [
        {
            "env_type": "tests.support.envs.basic:picture",
            "env_kwargs": {"shape": [24, 24, 3]},
            "network_configuration": "impala",
        },
        {
            "ensemble_repeats": "1,2",
            "ensemble_review_interval": 2,
            "network_has_internal_state": True,
        },
        {"env_type": "PointReach-v0", "algorithm": "td3", "env_kwargs": {"agent_count": 2}}
        | SMALL_UPDATES,
        {"env_type": "Taxi-v4", "novelty": "rnd", "training_state_size": 2, "activation": "elu"},
        {"env_type": "Pendulum-v1", "algorithm": "sac", "critic_normalization": "hyperspherical"}
        | SMALL_UPDATES,
    ],
    ids=["images", "ensemble", "groups", "categories and novelty", "hyperspherical"],
)
def test_each_kind_of_policy_passes_its_check(train, command, flags):
    run = train(**flags, max_episode_steps=20, max_timestep=16, validation_episode_count=0)
    for kind in PORTABLE:
        status, out, error = command("export", log_dir=run, format=kind)
        assert status == 0 and "real episodes" in out, error
        assert float(out.split("largest difference is ")[1].split()[0]) < 1e-4


def test_the_general_presets_activation_converts_for_one_agent_of_several(train):
    flags = {"activation": "silu", "central_critic": True, "max_timestep": 16}
    run = train(env_type="tests.support.envs.games:Unequal", **flags)
    for kind in PORTABLE:
        written = signature(tfrl.export(run, format=kind, agent="picker"))
        assert set(written["outputs"]) == {"action", "valid"} and written["agent"] == "picker"


def test_the_signature_describes_ataris_preprocessing(shared_run, tmp_path):
    flags = {"format": "litert", "check_on": "random", "output": tmp_path / "model"}
    written = signature(tfrl.export(shared_run(**PONG), **flags))
    assert written["atari_preprocessing"]["frame_skip"] == 4
    assert written["inputs"]["observation"] == {"dtype": "uint8", "shape": [None, 84, 84]}


def test_the_examples_reach_the_policys_return(train, monkeypatch, capsys):
    run = train(env_type="CartPole-v1", env_backend="gymnasium")
    expected = tfrl.test(run, {"episode_seed": 0, "show_episodes": "none"}).mean_return
    for kind in PORTABLE:
        model = tfrl.export(run, format=kind) / FORMATS[kind].files[0]
        monkeypatch.setattr(sys, "argv", ["example", str(model)])
        runpy.run_path(f"examples/{kind}_policy.py")
        assert f"Return: {expected}" in capsys.readouterr().out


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
