"""--loggers=mlflow,wandb, with the real clients: MLflow on a database here, and W&B offline."""

import importlib.util
import json
import socket

import pytest

from tests.stats.tracker_clients import WITH_CLIENTS
from tests.support.envs.basic import MARKUP
from tests.support.rig import QUICK, rows
from tfrl.stats.loggers import mlflow_run, tracker, wandb_run
from tfrl.system.processes import parent

SECRET = "5ec2e7" * 6 + "0000"
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "WANDB_ERROR_REPORTING": "false",
}
FLAGS = {
    "env_type": "tests.support.envs.basic:Hostile",
    "show_episodes": "best",
    "save_interval_step": 16,
    "validation_episode_count": 0,
}


@pytest.fixture(autouse=True)
def without_telemetry(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tracker, "SECONDS_TO_FINISH", 300)
    monkeypatch.setattr(parent, "spawn", WITH_CLIENTS.spawn)


@pytest.fixture
def listener():
    """A socket that this test owns. Until it listens, it refuses; after that, it never answers."""
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        yield own


def test_trackers_get_one_run_across_a_resume_and_a_test(train, command, monkeypatch, tmp_path):
    import mlflow

    variables = {"MLFLOW_EXPERIMENT_NAME": "mine", "MLFLOW_TRACKING_TOKEN": SECRET}
    variables |= {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    variables |= {"WANDB_MODE": "offline", "WANDB_API_KEY": SECRET}
    variables |= {f"WANDB_{each}DIR": str(tmp_path) for each in ("CACHE_", "CONFIG_", "DATA_")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    client = mlflow.MlflowClient()
    experiment = client.create_experiment("mine", (tmp_path / "artifacts").as_uri())
    # W&B names a session's folder by the second, which these quick sessions may share.
    monkeypatch.setenv("WANDB_DIR", str(tmp_path / "session_1"))
    run = train(**FLAGS, loggers="mlflow,wandb")
    assert "--loggers=mlflow is" not in train.output and "--loggers=wandb is" not in train.output
    (run / "checkpoints/step_000000032.npz").unlink()  # So the steps go back.
    monkeypatch.setenv("WANDB_DIR", str(tmp_path / "session_2"))
    train(**FLAGS, resume=True, max_timestep=48)
    monkeypatch.setenv("WANDB_DIR", str(tmp_path / "session_3"))
    assert command("test", log_dir=run, episode_count=1)[::2] == (0, "")
    (test,) = rows(run / "test_statistics.log")

    (tracked,) = client.search_runs([experiment])
    data, run_id = tracked.data, tracked.info.run_id
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", "run")
    assert (data.params["max_timestep"], data.tags["resumed_with.max_timestep"]) == ("32", "48")
    assert sorted(each.step for each in client.get_metric_history(run_id, "loss")) == [
        16,
        32,
        32,
        48,
    ]
    assert data.metrics["test_extrinsic_reward"] == test["extrinsic_reward"]
    assert data.metrics[mlflow_run._allowed(MARKUP)] == 1
    kinds = {"train_episodes", "test_worst_episodes", "heatmaps", "curve", "tests"}
    assert {each.path for each in client.list_artifacts(run_id)} == kinds
    assert len(client.list_artifacts(run_id, "heatmaps")) == 3

    (wandb_id,) = json.loads((run / "wandb_run.json").read_text())["ids"]
    sessions = sorted(tmp_path.glob(f"session_*/wandb/offline-run-*-{wandb_id.split('/')[2]}"))
    first, second, third = (next(each.glob("*.wandb")).read_bytes() for each in sessions)
    assert b"max_timestep" in first and b"policy_loss" in second and b"test_extrinsic" in third
    assert wandb_run._allowed(MARKUP).encode() in first
    assert list(sessions[0].rglob("*.gif")) and list(sessions[1].rglob("heatmaps*.png"))
    assert not any(
        SECRET.encode() in path.read_bytes() for path in run.rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("is_silent", [False, True], ids=["dead", "silent"])
def test_a_dead_or_silent_server_warns_once(train, monkeypatch, listener, is_silent):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    if is_silent:
        listener.listen()
        monkeypatch.setattr(tracker, "SECONDS_TO_FINISH", 1)
    run = train(loggers="mlflow", save_interval_step=16)
    assert train.output.count("warning:") == 1 and "stays complete" in train.output
    assert [row["global_step"] for row in rows(run / "metrics.jsonl")] == [16, 32]


@pytest.mark.parametrize("name", ["a/../b", ".", "..", "", "é:%" * 200, MARKUP])
def test_any_name_becomes_one_that_mlflow_takes(name):
    from mlflow.utils.validation import _validate_metric

    _validate_metric(mlflow_run._allowed(name), 1.0, 1, 1)
    assert wandb_run._allowed(name).isidentifier()


def test_a_missing_client_names_its_extra(command, monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    status, _, error = command("train", **QUICK, log_dir=tmp_path / "run", loggers="WandB")
    assert status == 2 and "pip install 'wandb>=" in error
