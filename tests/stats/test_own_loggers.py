"""A user's own logger."""

from tests.support.rig import QUICK, rows
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder


def own(name):
    return f"tests.support.components:{name}"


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
        "env_type": "tests.support.envs.faulty:Faulty",
        "env_kwargs": {"fault": "raise", "at": 20},
    }
    flags |= {"loggers": own("Transcript"), "max_timestep": 99, "log_dir": tmp_path}
    assert command("train", **QUICK | flags)[0] != 0
    assert rows(tmp_path / "transcript.jsonl")[-1]["hook"] == "close"
