"""Plants keys in the settings, and looks for them in all that the commands write and print."""

import json
import os
import stat
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest

from tests.support.rig import QUICK, made_up_run, page_data, rows, write_rows
from tfrl.commands.tuning.plan import plan_search
from tfrl.execution.cluster.code_bundle import pack
from tfrl.report.comparison import Comparison
from tfrl.report.pages import render, rendered_again
from tfrl.report.run_page import Report
from tfrl.report.search_page import search_page
from tfrl.runs.config_file import read_stored, write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.search_file import Run, write_search
from tfrl.runs.settings.resolve import resolve, write_preset
from tfrl.stats.loggers import mlflow_run, wandb_run
from tfrl.system.errors import UserError
from tfrl.system.masking import MASK
from tfrl.system.telemetry import SWITCHES

PLANTED = "planted"
ARGUMENTS = {"api_key": "planted-1a", "feed": {"url": "https://ann:planted-2b@example.org/"}}
KEYED = {"env_type": "tests.support.envs.keyed:Keyed-v0", "env_kwargs": ARGUMENTS}


def holders(folder):
    """The files that hold a planted key, even in an archive. All must be private."""
    found = []
    for path in filter(Path.is_file, sorted(folder.rglob("*"))):
        contents = [path.read_bytes()]
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                contents = list(map(archive.read, archive.namelist()))
        spellings = PLANTED.encode(), PLANTED.encode("utf-32-le")
        if any(each in content for each in spellings for content in contents):
            assert stat.S_IMODE(path.stat().st_mode) == 0o600, path
            found.append(path.relative_to(folder).as_posix())
    return found


@pytest.fixture
def discreet(command):
    """Runs a command that must print no planted key. Gives what it printed."""

    def run(*arguments, status=0, **flags):
        result, out, err = command(*arguments, **flags)
        assert result == status, err
        assert PLANTED not in out + err
        return out + err

    return run


def test_only_the_runs_config_holds_its_secrets(discreet, tmp_path):
    run = tmp_path / "run"
    shown = {"show_episodes": "best", "save_episode_gif": False}
    flags = (
        QUICK
        | KEYED
        | shown
        | {"baselines": "random", "loggers": "tests.support.envs.keyed:Keeper"}
    )
    discreet("train", **flags, log_dir=run, validation_env_kwargs={"api_key": "planted-3c"})
    changed = {"log_dir": run, "validation_env_kwargs": {"api_key": "planted-4d"}}
    assert "secret" in discreet("train", **changed, status=2)
    for key in ("planted-5e", "planted-6f", "planted-5e", "planted-3c"):
        discreet("test", log_dir=run, episode_count=1, env_kwargs={"api_key": key}, **shown)
    discreet("export", log_dir=run)
    discreet("record", log_dir=run, episode_count=1, output=tmp_path / "recorded")
    made_up_run(tmp_path / "other", **KEYED)
    discreet("compare", str(tmp_path), output=tmp_path / "compared")
    assert holders(tmp_path) == ["other/config.json", "run/config.json"]

    assert json.loads((run / "kept.json").read_text())["env_kwargs"]["api_key"] == MASK
    assert len({line["file"] for line in rows(run / "test_statistics.log")}) == 3
    data = page_data(run / "index.html")
    assert "other_masked_values" not in data["finalTest"]["settings"]
    own, other, *_ = (each["flags"] for each in data["outcomes"])
    assert own == "" and MASK in other


def test_an_error_that_quotes_the_arguments_is_masked(discreet, tmp_path):
    flags = QUICK | KEYED | {"env_kwargs": ARGUMENTS | {"complaint": "Nobody knows"}}
    assert f"Nobody knows {MASK}" in discreet("train", **flags, log_dir=tmp_path, status=1)


def test_a_search_resumes_and_its_preset_asks_for_the_secret(discreet, tmp_path):
    (search := tmp_path / "search").mkdir()
    plan = plan_search(QUICK | KEYED | {"log_dir": search})
    plan.search.trials.append(Run(0, 0, {}, state="failed", message=str(UserError("planted-1a"))))
    write_search(search, plan.search)
    write_preset(search / "best.toml", plan.flags)
    (search / "index.html").write_text(search_page(plan.search, search))
    assert holders(search) == [".private/config.json"]
    assert plan_search({"log_dir": search}).config.environment.env_kwargs == ARGUMENTS

    again = {"preset": search / "best.toml", "log_dir": tmp_path / "run"}
    assert "Give --env_kwargs with the real value" in discreet("train", **again, status=2)
    discreet("train", **again, env_kwargs=ARGUMENTS)


def test_a_test_stored_with_its_secret_is_still_the_runs_own_and_is_replaced(train, discreet):
    run = train(**KEYED)
    discreet("test", log_dir=run, episode_count=1)
    (line,) = rows(run / "test_statistics.log")
    line["settings"]["env_kwargs"] = ARGUMENTS
    write_rows(run / "test_statistics.log", [line])
    assert PLANTED not in Report(RunFolder(run)).page()
    assert not any(
        "another environment" in each for each in Comparison([RunFolder(run)]).warnings()
    )
    discreet("test", log_dir=run, episode_count=1)
    assert [each["file"] for each in rows(run / "test_statistics.log")] == [line["file"]]
    assert holders(run) == ["config.json"]


@pytest.mark.quick
def test_runs_that_differ_only_in_a_secret_stay_apart(tmp_path):
    runs = [made_up_run(tmp_path / each, env_kwargs={"token": each[::-1]}) for each in ("ab", "cd")]
    assert len({group.label for group in Comparison(list(map(RunFolder, runs))).groups}) == 2


@pytest.mark.quick
def test_a_stored_comparison_is_served_without_its_secrets(tmp_path):
    data = {"groups": [{"label": f"env_kwargs={json.dumps(ARGUMENTS)}"}]}
    (page := tmp_path / "comparison.html").write_text(render("comparison", "Comparison", data))
    assert PLANTED not in rendered_again(page, "comparison", "Comparison")


@pytest.mark.quick
def test_the_history_of_changes_holds_no_secret(tmp_path):
    run = made_up_run(tmp_path / "run", optimizer_kwargs={"token": "planted-7g"})
    write_config(RunFolder(run), resolve({"preset": "none"}).config, global_step=400)
    assert read_stored(RunFolder(run)).changes[0]["settings"]["optimizer_kwargs"]["from"] == {
        "token": MASK
    }
    assert holders(run) == []


@pytest.mark.quick
def test_a_config_without_secrets_can_be_shared(tmp_path):
    run = made_up_run(tmp_path / "run", env_kwargs={"key_count": 2})
    assert (run / "config.json").stat().st_mode == (run / "metrics.jsonl").stat().st_mode


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "extra", "sent"),
    [
        *(
            ({"decimal": text}, (), [])
            for text in (".", "..", "/", "~", "./", "data/..", "../work")
        ),
        ({"data_dir": "."}, (), []),
        ({"mode": "data", "suffix": ".env", "skip": [".git"]}, (), []),
        ({"folder": "data"}, (), ["data/a.csv"]),
        ({"levels": ["./data"]}, (), ["data/a.csv"]),
        ({"table": "notes.txt", "env_file": ".env"}, (), [".env", "notes.txt"]),
        ({}, (".",), ["data/a.csv", "notes.txt"]),
        ({}, ("data/.netrc",), ["data/.netrc"]),
    ],
)
def test_workers_get_only_the_files_that_are_named(tmp_path, monkeypatch, arguments, extra, sent):
    work = tmp_path / "work"
    names = [".env", ".git/config", "notes.txt", "data/a.csv", "data/.netrc", "data/.git/HEAD"]
    for name in (*names, "../beside.txt"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("")
    monkeypatch.chdir(work)
    files = pack(resolve({"env_kwargs": arguments}).config, extra).files
    assert sorted(os.path.relpath(x) for x in files if x.startswith(str(tmp_path))) == sent


@pytest.mark.quick
def test_hidden_code_beside_the_users_is_not_sent(tmp_path):
    for name in ("__init__.py", "world.py", "inner/rules.py", ".keys.py", ".venv/site.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("")
    files = pack(resolve({"env_type": f"{tmp_path}/world.py:World"}).config, ()).files
    sent = sorted(Path(each).name for each in files if each.startswith(str(tmp_path)))
    assert sent == ["__init__.py", "rules.py", "world.py"]


@pytest.mark.quick
def test_telemetry_is_off_unless_the_user_has_set_it():
    variables = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    script = "import json, os, tfrl; print(json.dumps(dict(os.environ)))"
    own = {"WANDB_ERROR_REPORTING": "true"}
    output = subprocess.check_output([sys.executable, "-c", script], env=variables | own)
    off = {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
    assert (off | own | {"RAY_USAGE_STATS_ENABLED": "0"}).items() <= json.loads(output).items()


@pytest.mark.quick
@pytest.mark.parametrize("tracker", [mlflow_run, wandb_run])
def test_metrics_keep_distinct_names(tracker):
    names = ["return_红方", "return_蓝方", "a/b", "a:b", "a_b", "a b", "_x", "m__x", "🔴", "🔵"]
    names += ["x" * 300 + each for each in "ab"]
    allowed = [tracker._allowed(name) for name in names]
    assert len(set(allowed)) == len(names)
    assert allowed[:2] == names[:2] and "a_b" in allowed


@pytest.mark.quick
def test_a_test_leaves_a_tracked_run_in_the_state_that_training_gave_it(tmp_path, monkeypatch):
    wandb = mock.Mock(Settings=dict)
    wandb.init.return_value.configure_mock(entity="ann", project="tfrl", id="1")
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(os, "nice", int)
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def connected(is_training):
        run = wandb_run.WandbRun({"max_timestep": 32}, RunFolder(tmp_path), 0, is_training)
        run.connect()
        run.close()
        return run

    def state_after_a_test():
        connected(is_training=False).finish(was_interrupted=False)
        if wandb.init.call_args.kwargs["settings"]["x_update_finish_state"]:
            return wandb.init.return_value.finish.call_args.kwargs["exit_code"]
        return "untouched"

    for was_interrupted in (True, False):
        training = connected(is_training=True)
        assert state_after_a_test() == "untouched"
        training.finish(was_interrupted)
        assert state_after_a_test() == was_interrupted

    (tmp_path / "wandb_run.json").write_text('{"ids": ["ann/tfrl/1"]}')
    for step, state in ((16, "untouched"), (32, 0)):
        write_rows(tmp_path / "metrics.jsonl", [{"global_step": step}])
        assert state_after_a_test() == state
