"""Training, testing, exporting and fine-tuning a run that has only a log."""

import json
import math
import shutil

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.offline import logs
from tests.support.rig import as_arguments, rows
from tests.support.weights import last_weights
from tfrl.experience.log import Part
from tfrl.offline.estimation import estimator
from tfrl.runs.folder import RunFolder
from tfrl.runs.log_file import read_log
from tfrl.system.errors import UserError

TANK = "tests.offline.logs:Tank"
BRIEF = {
    "compilation": "eager",
    "hidden_sizes": "8",
    "max_timestep": 2,
    "minibatch_count": 1,
    "minibatch_size": 32,
    "validation_episode_count": 0,
}
LEARNS = {"hidden_sizes": "32", "max_timestep": 600, "learning_rate": 0.01, "compilation": "graph"}
LEARNS |= {"minibatch_size": 64, "save_interval_step": 300, "gamma": 0.8}


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(estimator, "GRADIENT_STEPS", 200)


@pytest.fixture
def learn(command, tmp_path):
    def run(columns, name="run", **flags):
        log = logs.write(tmp_path / f"{name}.csv", columns)
        status, out, err = command(
            "train", **BRIEF | {"demonstrations": log} | flags, log_dir=tmp_path / name
        )
        assert status == 0 and "warning" not in err, err
        run.output = out
        return tmp_path / name

    return run


def test_the_whole_job_on_texts_choices_and_numbers(learn, command):
    run = learn(
        logs.shop(),
        **LEARNS,
        action_columns="mode,heat,price",
        validation_episode_count=1,
        held_out_share=0.2,
    )
    assert (
        "Training IQL on run.csv" in learn.output
        and "Sets price: one of 5.0, 7.5, 20.0" in learn.output
    )
    policy = tfrl.load_policy(run)
    action = policy.act({"stock": 0.3, "day": "SAT", "other": None})
    assert action == {"mode": "turbo", "heat": pytest.approx(55, abs=3), "price": 20}
    assert policy.act(["Mon", 0.3])[::2].tolist() == ["eco", 20]
    for wrong, message in (
        ({"day": "Sat"}, "lacks 'stock'"),
        (["Sun", 0], "has only Mon, Sat"),
        ([1], "needs 2"),
    ):
        with pytest.raises(UserError, match=message):
            policy.act(wrong)

    result = tfrl.test(run, {"checkpoint": "best"})
    assert result.estimate["verdict"] == "better" and 1.5 < result.mean_return < 2.2
    assert tfrl.test(run).estimate["decision_count"] == 2 * result.estimate["decision_count"] == 480
    validated = rows(run / "metrics.jsonl")[-1]
    log = read_log(RunFolder(run))
    for part, logged in (
        (Part.VALIDATION, validated["validation_logged"]),
        (Part.TEST, result.estimate["logged"]),
    ):
        assert logged == pytest.approx(log.reward[log.part(part)["start"]].mean())

    assert command("export", log_dir=run, format="onnx")[0] == 0
    signature = json.loads((run / "export_onnx/signature.json").read_text())
    assert signature["check"]["on"] == "decisions of the log"
    assert signature["columns"]["observation"][0]["options"] == ["Mon", "Sat"]
    session = onnxruntime.InferenceSession(run / "export_onnx/policy.onnx")
    given = {"observation_numbers": np.float32([[0.3]]), "observation_choices": np.int64([[1]])}
    assert_allclose(session.run(["action"], given)[0], [[1, action["heat"], 20]], 1e-5)


def test_td3_bc_leaves_the_operator_as_far_as_its_coefficient_allows(learn):
    columns = logs.tank()
    bandit = columns | {"reward": -((columns["action"] - 1) ** 2), "done": [1] * 3000}
    run = learn(bandit, **LEARNS | {"max_timestep": 400}, algorithm="td3_bc", minibatch_count=100)
    assert tfrl.load_policy(run).act([0, 0]) == pytest.approx(0.95, abs=0.3)


@pytest.mark.parametrize(
    "flags",
    [
        {"algorithm": "iql", "frame_stack": 2, "history_input": True},
        {
            "algorithm": "td3_bc",
            "network_has_internal_state": True,
            "recurrent_size": 4,
            "replay_sequence_length": 2,
        },
    ],
    ids=str,
)
def test_a_run_resumes_exactly_from_its_own_copy_and_never_sees_the_held_out_parts(
    learn, command, flags
):
    columns = logs.tank(400)
    flags |= {"learning_rate_schedule": "constant"}
    whole = learn(columns, "whole", **flags)
    log = read_log(RunFolder(whole))
    for start, length in log.stretches[log.stretches["part"] > 0][["start", "length"]]:
        columns["reward"][start : start + length] = 99
        columns["wind"][start + 1 : start + length] = -7
    half = learn(columns, "half", **flags, max_timestep=1)
    half.with_suffix(".csv").unlink()
    assert command("train", log_dir=half, max_timestep=2, resume=True)[0] == 0
    for name, weights in last_weights(whole).items():
        assert_array_equal(last_weights(half)[name], weights, name)
    assert math.isnan(tfrl.test(half).mean_return)  # It is too small to tell.


def test_a_clone_with_memory(learn):
    columns = logs.tank(600)
    flags = {"algorithm": "bc", "network_has_internal_state": True, "recurrent_size": 4}
    flags |= {
        "hidden_sizes": "8",
        "max_timestep": 100,
        "learning_rate": 0.03,
        "compilation": "graph",
    }
    log = logs.write(
        learn(columns).with_suffix(".csv"), columns | {"action": 50 + 3 * columns["wind"]}
    )
    run = tfrl.train(
        None, flags | {"demonstrations": log, "log_dir": log.with_name("clone")}
    ).log_dir
    assert tfrl.load_policy(run).act({"level": 0, "wind": 1})["action"] == pytest.approx(53, abs=1)


def test_a_simulator_plays_the_policy_by_name_and_fine_tunes_it(learn, command, tmp_path):
    run = learn(logs.tank(400))
    policy, level, total = tfrl.load_policy(run), 0.0, 0.0
    for _ in range(4):
        total += (level := policy.act({"level": level, "wind": -1})["action"])
    flags = {
        "episode_count": 1,
        "show_episodes": "none",
        "baselines": "tests.offline.logs:wide_open",
    }
    result = tfrl.test(run, flags, env=TANK)
    assert result.mean_return == pytest.approx(total, abs=1e-5)
    assert (
        result.baselines[flags["baselines"]]["extrinsic_reward"] == 160
    )  # Beyond the log's range.

    tuning = {
        "initialize_from": run,
        "env_type": TANK,
        "log_dir": tmp_path / "tuned",
        "replay_start": 4,
    }
    assert (
        command(
            "train",
            **BRIEF | tuning | {"max_timestep": 8, "batch_size": 4, "show_episodes": "none"},
        )[0]
        == 0
    )
    before, after = last_weights(run), last_weights(tmp_path / "tuned")
    assert 0 < np.abs(after["actor/policy/head/0"] - before["actor/policy/head/0"]).max() < 0.01
    shutil.rmtree(run)
    assert tfrl.load_policy(tmp_path / "tuned").act({"level": 0, "wind": -1}).keys() == {"action"}
    assert abs(tfrl.test(tmp_path / "tuned", flags).mean_return - total) < 1


def test_refusals_of_a_stored_run(learn, command, tmp_path):
    run = learn(logs.tank(400))
    log = run.with_suffix(".csv")
    for name, flags, message in [
        ("test", {"log_dir": run, "env_type": "CartPole-v1"}, "the log's is level, wind"),
        (
            "test",
            {"log_dir": run, "env_type": "MountainCarContinuous-v0"},
            "act in the log's units",
        ),
        ("test", {"log_dir": run, "episode_count": 5}, "this run has only a log"),
        ("test", {"log_dir": run, "env_type": "tests.offline.logs:Misnamed"}, "or this order"),
        ("train", {"initialize_from": run}, "needs an --env_type to fine-tune in"),
        ("tune", {"demonstrations": log}, "a search would pick"),
        ("record", {"log_dir": run, "output": tmp_path / "data"}, "only a log. Give --env_type"),
    ]:
        status, _, err = command(name, **flags)
        assert status == 2 and message in err, err
    logs.write(log, logs.tank(401))
    assert "has been edited" in command("train", log_dir=run)[2]


def test_check_says_how_the_columns_are_read_and_what_the_log_cannot_show(command, tmp_path):
    status, out, _ = command(
        "check",
        demonstrations=logs.write(tmp_path / "a.csv", logs.tank(noise=0)),
        reward_column="reward",
    )
    assert status == 0 and "Observes wind: a number" in out and "never varied" in out


def test_the_budget_suits_the_logs_size(tmp_path):
    from tfrl.commands.startup.logs import fit_new_run
    from tfrl.environment.supervisor import Supervisor
    from tfrl.runs.settings.resolve import resolve

    def fitted(**flags):
        resolved = resolve(
            flags := flags | {"demonstrations": logs.write(tmp_path / "a.csv", logs.tank())}
        )
        return fit_new_run(resolved, flags, Supervisor(resolved.config.environment))[0].config

    assert (fitted().run.max_timestep, fitted().optimizer.weight_decay) == (7000, 0.3)
    assert fitted(max_timestep=100_000).run.max_timestep == 100_000


def test_a_minari_dataset_states_its_own_spaces(command, tmp_path):
    data = tmp_path / "data"
    assert (
        command("record", env_type="Taxi-v4", rule="random", output=data, episode_count=2)[0] == 0
    )
    assert (
        command("train", *as_arguments(BRIEF), demonstrations=data, log_dir=tmp_path / "run")[0]
        == 0
    )
    log, policy = read_log(RunFolder(tmp_path / "run")), tfrl.load_policy(tmp_path / "run")
    assert log.stretches["length"].sum() == 400 and not log.mask.all()
    assert policy.act(7, [0, 0, 0, 1, 0, 0]) == 3
    assert (
        command(
            "test",
            log_dir=tmp_path / "run",
            env_type="Taxi-v4",
            episode_count=1,
            show_episodes="none",
        )[0]
        == 0
    )


def test_with_an_environment_it_learns_offline_and_validates_there(train):
    run = train(
        algorithm="iql",
        demonstrations="random",
        demonstration_count=3,
        minibatch_count=2,
        max_timestep=4,
    )
    last = rows(run / "metrics.jsonl")[-1]
    assert (last["global_step"], last["episode_count"]) == (4, 0) and "validation_step" in last
