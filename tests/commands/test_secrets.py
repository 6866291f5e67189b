"""Plants keys in the settings, and looks for them in all that the commands write and print."""

import json
import stat
import zipfile
from pathlib import Path

import pytest

from tests.support.rig import (
    QUICK,
    made_up_run,
    page_data,
    rows,
    write_rows,
)
from tfrl.commands.tuning.plan import plan_search
from tfrl.report.comparison import Comparison
from tfrl.report.pages import comparison_rendered_again, render
from tfrl.report.run_page import Report
from tfrl.report.search_page import search_page
from tfrl.runs.config_file import read_stored, write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.search_file import Run, write_search
from tfrl.runs.settings.resolve import resolve, write_preset
from tfrl.system.errors import UserError
from tfrl.system.masking import MASK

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
    assert PLANTED not in comparison_rendered_again(page)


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
