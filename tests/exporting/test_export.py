import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrl
from tests.support.envs import basic as envs
from tests.support.rig import rows

FORMATS = ("onnx", "litert", "savedmodel")
CASES = [
    ("Mixed", {"network_has_internal_state": True, "frame_stack": 2}),
    (
        "Mixed",
        {"network_has_internal_state": True, "recurrent_cell": "gru", "parameters_type": "float64"},
    ),
    ("Mixed", {"history_input": True, "frame_stack": 2, "auxiliary_tasks": "pixel_control"}),
    ("Target", {"network_configuration": "tests.support.layers:Normed"}),
    ("Target", {"algorithm": "td3", "replay_start": 0, "minibatch_count": 2}),
    ("Target", {"algorithm": "sac", "replay_start": 0, "minibatch_count": 2}),
    ("Buttons", {"algorithm": "dqn", "replay_start": 0, "minibatch_count": 2, "frame_stack": 2}),
    ("Bandit", {"normalize_observations": False}),
]


def test_a_process_without_tfrl_and_a_loaded_policy_act_as_the_tester(train, command):
    jobs, logs = {kind: [] for kind in FORMATS}, []
    for number, (name, flags) in enumerate(CASES):
        run = train(
            str(number), env_type=f"tests.support.envs.basic:{name}", learning_rate=0.03, **flags
        )
        command("test", log_dir=run, episode_count=3, show_episodes="all", save_episode_gif=False)
        seeds = [row["seed"] for row in rows(run / "test_results_32.log")]
        for kind in FORMATS:
            status, out, err = command("export", log_dir=run, format=kind, output=run / kind)
            assert status == 0 and "from step 32" in out and "real episodes" in out, (
                name,
                flags,
                err,
            )
            jobs[kind].append([str(run / kind), name, seeds])
        logs.append([rows(next(run.glob(f"episodes/*episode{n}/*.log"))) for n in range(3)])
        policy, env = tfrl.load_policy(run), getattr(envs, name)()
        for seed, log in zip(seeds, logs[-1], strict=True):
            seen, reward = env.reset(seed=seed)[0], None
            policy.reset()
            for row in log:
                mask = env.action_masks() if hasattr(env, "action_masks") else None
                action = policy.act(seen, mask, reward=reward)
                assert_same(action, row["action"])
                seen, reward, *_ = env.step(action)
    played = subprocess.run(
        [
            sys.executable,
            "tests/support/exported_player.py",
            json.dumps([j for each in jobs.values() for j in each]),
        ],
        capture_output=True,
        text=True,
    )
    assert played.returncode == 0, played.stderr
    for steps, episodes in zip(json.loads(played.stdout), logs * len(FORMATS), strict=True):
        for column, log in enumerate(episodes):
            for outputs, row in zip(steps, log, strict=True):
                own = {k: v[column] for k, v in outputs.items()}
                assert_allclose(own.pop("value"), row["value"], atol=1e-4)
                assert_allclose(own.pop("reward"), row["extrinsic_reward"], atol=1e-4)
                assert_same(own.get("action", own), row["action"])


def assert_same(action, logged):
    if isinstance(logged, dict):
        assert action.keys() == logged.keys()
        for name in logged:
            assert_same(action[name], logged[name])
    else:
        assert np.shape(action) == np.shape(logged)
        assert_allclose(action, logged, rtol=1e-5, atol=1e-6)


def test_a_missing_empty_or_short_mask_is_an_error(train):
    model = tf.saved_model.load(tfrl.export(train(env_type="tests.support.envs.basic:Masked")))
    seen = np.zeros((3, 1), np.float32)
    for act in (model.signatures["serving_default"], model.act):
        chosen = act(observation=seen, action_mask=np.eye(3, dtype=bool))["action"]
        assert chosen.numpy().tolist() == [0, 1, 2]
        with pytest.raises((TypeError, ValueError), match="action_mask"):
            act(observation=seen)
        for mask, cause in (
            (np.zeros((3, 3), bool), "every option"),
            (np.ones((2, 3), bool), "batch size"),
        ):
            with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
                act(observation=seen, action_mask=mask)


def test_export_takes_a_checkpoint_and_replaces_only_exports(train, command, tmp_path):
    run, output = train(save_interval_step=16), tmp_path / "deep/model"
    for checkpoint, step in (("16", 16), ("latest", 32)):
        assert command("export", log_dir=run, output=output, checkpoint=checkpoint)[0] == 0
        assert json.loads((output / "signature.json").read_text())["global_step"] == step
    (output / "notes.txt").write_text("mine")
    for taken in (output, run, output / "notes.txt"):
        assert "another --output" in command("export", log_dir=run, output=taken)[2]
    assert "can be latest" in command("export", log_dir=run, checkpoint="5")[2]
    assert (output / "notes.txt").exists() and not (run / "export").exists()


def test_an_export_refuses_an_unknown_category(train):
    kwargs = {"kind": "unknown category", "at": 1000}
    folder = train(env_type="tests.support.envs.contract:WrongValue", env_kwargs=kwargs)
    model = tf.saved_model.load(str(tfrl.export(folder)))
    act = model.signatures["serving_default"]
    assert act(observation=tf.constant([1, 3], tf.int64))["action"].shape == (2,)
    with pytest.raises(tf.errors.InvalidArgumentError, match="unknown category"):
        act(observation=tf.constant([1, 0], tf.int64))
