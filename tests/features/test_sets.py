"""Whole runs on sets and graphs: learning, growing, longer lists, and the other features."""

import json

import numpy as np
import pytest

import tfrl
from tests.support.envs import entities
from tests.support.rig import QUICK, player_data, rows, training_episodes
from tfrl.system.errors import UserError

ENVS = "tests.support.envs.entities"
NAMED = {"action_entities": "observation"}
PICK = {"env_type": f"{ENVS}:Pick", **NAMED}
DEPOT = {"env_type": f"{ENVS}:Depot", "action_entities": "job:jobs,truck:trucks", "entity_size": 4}
LEARNS = {
    "env_type": f"{ENVS}:Pick",
    "compilation": "graph",
    "max_timestep": 6144,
    "environment_count": 16,
    "epoch_count": 4,
    "learning_rate": 0.01,
    "entity_size": 16,
}
OFF_POLICY = {"replay_start": 8, "minibatch_size": 4, "minibatch_count": 1}
SHORT_MEMORY = {"recurrent_size": 4, "replay_sequence_length": 2, "n_step": 1}


def accuracy(run, task, most=4):
    policy, env = tfrl.load_policy(run), entities.Pick(task, most)
    return np.mean([env.step(policy.act(env.reset(seed=each)[0]))[1] for each in range(100)])


@pytest.fixture
def picker(shared_run):
    return shared_run(**LEARNS | NAMED, show_episodes="best")


def test_a_policy_from_short_lists_plays_longer_ones(picker):
    assert accuracy(picker, "largest") > 0.9
    assert accuracy(picker, "largest", most=12) > 0.7
    assert tfrl.load_policy(picker).action_space.n == 4


@pytest.mark.parametrize(
    ("task", "flags"), [("last", NAMED), ("largest", {}), ("sign", {})], ids=str
)
def test_the_default_learns_from_the_order_and_without_the_flag(train, task, flags):
    assert accuracy(train(**LEARNS | flags, env_kwargs={"task": task}), task) > 0.85


def test_the_report_has_a_table_of_the_entities(picker):
    episode = max(path.parent for path in picker.glob("episodes/*/episode.gif"))
    (table,), (logged,) = player_data(episode)["entities"], rows(episode / "episode.log")
    (step,) = table["steps"]
    assert step["chosen"] == [logged["action"]]
    assert np.allclose(step["rows"], logged["observation"], atol=1e-3)
    assert np.allclose(step["ratings"][0], logged["distribution"][: step["count"]], atol=1e-3)


def test_validation_and_tests_may_have_longer_lists(train, command):
    rule = f"{ENVS}:largest"
    run = train(**PICK, validation_env_kwargs={"most": 9}, baselines=rule, show_episodes="best")
    assert "could not" not in train.output
    status, _, err = command("test", log_dir=run, env_kwargs={"most": 30}, episode_count=4)
    assert status == 0, err
    assert rows(run / "test_statistics.log")[-1]["baselines"][rule]["extrinsic_reward"] == 1
    logs = [rows(each)[0] for each in run.glob("episodes/test*/episode.log")]
    assert max(len(each["observation"]) for each in logs) > 9


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_set_outgrows_its_capacity_in_mid_episode_and_across_a_resume(train, algorithm):
    flags = {"env_type": f"{ENVS}:Growing", "algorithm": algorithm, **NAMED}
    flags |= OFF_POLICY if algorithm == "dqn" else {"big_batch_size": 4}
    train(**flags, max_timestep=16)  # No list is longer than 8 yet.
    run = train(**flags, max_timestep=80, resume=True)
    assert "Resuming at step" in train.output
    assert {each["step"] for each in training_episodes(run)} == {20}
    assert tfrl.load_policy(run).act(np.arange(50.0)) in range(50)
    for path in run.glob("checkpoints/*.npz"):
        with np.load(path, allow_pickle=False) as stored:
            assert all(stored[name].dtype != object for name in stored)


@pytest.mark.parametrize(
    "flags",
    [
        DEPOT | {"network_has_internal_state": True, "recurrent_size": 4, "batch_size": 4},
        PICK | OFF_POLICY | {"algorithm": "dqn", "network_has_internal_state": True} | SHORT_MEMORY,
        PICK | {"algorithm": "a3c", "thread_count": 2},
        PICK | {"algorithm": "bc", "demonstrations": f"{ENVS}:largest", "demonstration_count": 20},
        PICK | {"intrinsic_reward": True, "novelty": "episodic", "max_timestep": 48},
        PICK | {"replay_mean": 1, "replay_start": 8, "auxiliary_tasks": "value_replay"},
        {"env_type": f"{ENVS}:Mean", "algorithm": "sac"} | OFF_POLICY,
        {"env_type": f"{ENVS}:Hands", **NAMED},
    ],
    ids=["memory", "dqn_memory", "a3c", "cloning", "novelty", "replay", "sac", "agents"],
)
def test_other_features_work_with_sets(train, flags):
    run = train(**{"max_timestep": 24, "show_episodes": "best"} | flags)
    assert "could not" not in train.output
    assert list(run.glob("episodes/*/episode.gif"))


def test_worker_processes_give_the_same_run(train):
    flags = PICK | {"compilation": "graph"}
    runs = [train(f"run_{count}", **flags, process_count=count) for count in (0, 1)]
    first, second = (tfrl.load_policy(each).get_weights() for each in runs)
    assert all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("kind", ["savedmodel", "onnx", "litert"])
def test_every_format_exports_sets_and_graphs(shared_run, tmp_path, kind):
    run = shared_run(**DEPOT | {"action_entities": "job:jobs"}, env_kwargs={"has_mask": True})
    signature = json.loads(
        (tfrl.export(run, tmp_path / "x", format=kind) / "signature.json").read_text()
    )
    assert signature["check"]["on"] == "decisions of real episodes"
    assert signature["inputs"]["observation_jobs_size"]["shape"] == [None, None, 2]


def test_an_export_chooses_from_a_longer_list_and_flags_a_wrong_count(picker, tmp_path):
    import onnxruntime

    session = onnxruntime.InferenceSession(
        tfrl.export(picker, tmp_path / "x", format="onnx") / "policy.onnx"
    )
    items = np.full((3, 40, 1), -0.5, np.float32)
    items[:, 30], items[:, 39] = 0.5, 1
    given = {"observation": items, "observation_count": np.int32([40, 35, 41])}
    action, valid = session.run(["action", "valid"], given)
    assert (action[:2].tolist(), valid.tolist()) == ([39, 30], [True, True, False])


def test_check_suggests_the_flag_and_so_does_a_failure(command):
    hint = "give --action_entities=observation"
    status, out, err = command("check", env_type=f"{ENVS}:Pick")
    assert status == 0 and hint in out + err
    for failing in ("examples/dispatch.py:Dispatch", f"{ENVS}:NotFirst", f"{ENVS}:Hands"):
        status, out, err = command("check", env_type=failing)
        assert status and hint in out + err


def test_a_rule_gets_a_mask_as_long_as_the_set_and_a_run_plays_other_sizes(train, picker):
    rules = f"{ENVS}:largest_allowed,{picker}"
    train(env_type=f"{ENVS}:NotFirst", **NAMED, env_kwargs={"most": 9}, baselines=rules)
    assert train.output.count("Baseline ") == 2
    assert train.output.count("a value outside its space") >= 1


@pytest.mark.parametrize("env_type", ["examples/dispatch.py:Dispatch", f"{ENVS}:Hands"])
def test_recording_a_set_is_refused_before_any_play(command, tmp_path, env_type):
    flags = {"env_type": env_type, "rule": "random"}
    status, _, err = command("record", **flags, output=tmp_path / "data")
    assert status and "Minari cannot store a Sequence" in err


def test_a_nan_in_a_set_is_refused(command, picker, tmp_path):
    status, _, err = command("train", **QUICK | {"env_type": f"{ENVS}:Spoilt"}, log_dir=tmp_path)
    assert status and "NaN or infinite" in err
    with pytest.raises(UserError, match="NaN or infinite"):
        tfrl.load_policy(picker).act([[np.nan]])
