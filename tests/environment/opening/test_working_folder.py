"""Environments that move the working folder."""

import os
from pathlib import Path

import tfrl
from tests.support.rig import QUICK
from tests.support.surveys import TEST, task
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder


def test_an_environment_may_change_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("simulator").mkdir()
    Path("simulator/wage").write_text("3")
    assert tfrl.train(None, QUICK | task("EntersFolder") | {"log_dir": "run"}).best_score == 15
    assert tfrl.test("run", TEST).mean_return == 15
    assert Path.cwd() == tmp_path and os.listdir("simulator") == ["wage"]
    assert read_stored(RunFolder(Path("run"))).working_folder == str(tmp_path)


def test_a_file_may_change_the_working_folder_as_it_is_imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    Path("model/rates.txt").write_text("2 0")
    Path("model/mine.py").write_text(
        "import os\nfrom tests.support.envs.tasks import Wage\n"
        "os.chdir(os.path.dirname(__file__))\n"
        "def make():\n    return Wage('rates.txt')\n"
    )
    tfrl.train(None, QUICK | {"env_type": "model/mine.py:make", "log_dir": "run"})
    assert tfrl.test("run", TEST).mean_return == 10
