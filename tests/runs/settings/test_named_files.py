"""The code and the data that a run names: found from any folder, trusted, and watched for edits."""

import json
import shutil
import sys

import pytest

from tests.support.rig import (
    TINY,
    rows,
    spec_of,
)
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.config_file import read_stored, write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import plan_run
from tfrl.runs.settings.resolve import resolve
from tfrl.system import imports
from tfrl.system.errors import UserError

SHOP = """
from tests.support.envs.basic import Corridor

class Shop(Corridor):
    def __init__(self, prices=None):
        super().__init__()
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with an environment, its data and a preset. Gives flags that use them."""
    home = tmp_path / "project"
    (home / "envs").mkdir(parents=True)
    (home / "envs/shop.py").write_text(SHOP)
    (home / "prices.csv").write_text("1")
    (home / "mine.toml").write_text("gamma = 0.5")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(home)
    return lambda start="": {
        "env_type": f"{start}envs/shop.py:Shop",
        "env_kwargs": {"prices": f"{start}prices.csv"},
        "preset": f"{start}mine.toml",
    }


def stored_run(folder, flags):
    """A run's config and a checkpoint, without the training."""
    spec_of(**flags)  # It imports the file, as training does.
    folder.mkdir()
    Checkpoints(RunFolder(folder)).save(Checkpoint(16, 1, {}, {}), keep=1)
    write_config(RunFolder(folder), resolve(TINY | flags).config, 0)
    return folder


def test_a_run_resumes_and_tests_from_another_working_folder(project, train, command, monkeypatch):
    folder = train(**project())
    test = {"log_dir": folder, "episode_count": 1, "show_episodes": "none"}
    assert command("test", **test)[0] == 0
    monkeypatch.chdir("../elsewhere")
    assert command("test", **test, trust_code="../project")[0] == 0
    assert len(rows(folder / "test_statistics.log")) == 1

    shop = folder.parent / "project/envs/shop.py"
    shop.write_text(SHOP + "# Edited.\n")
    train(**project("../project/"), max_timestep=48, resume=True)
    assert "Resuming at step 32" in train.output and "has been edited" in train.output
    run = read_stored(RunFolder(folder))
    assert run.config.environment.env_type == "envs/shop.py:Shop"
    assert set(run.changes[0]["settings"]) == {
        "max_timestep",
        "earlier_budgets",
        "code of envs/shop.py:Shop",
    }
    assert run.located().environment.env_type == f"{shop}:Shop"


@pytest.mark.quick
@pytest.mark.parametrize("is_recorded", [True, False])
def test_any_path_to_the_same_files_resumes(project, tmp_path, monkeypatch, is_recorded):
    folder = stored_run(tmp_path / "project/run", project())
    if not is_recorded:
        stored = json.loads((folder / "config.json").read_text())
        del stored["working_folder"]
        (folder / "config.json").write_text(json.dumps(stored))

    def plan(flags):
        return plan_run({"log_dir": folder} | flags)[1]

    assert "flags" not in plan(project("./")).origins.values()
    monkeypatch.chdir("../elsewhere")
    for start in ("../project/", f"{tmp_path}/project/"):
        assert "flags" not in plan(project(start)).origins.values()
    prices = plan({"trust_code": "../project"}).config.environment.env_kwargs["prices"]
    assert prices == str(tmp_path / "project/prices.csv")


@pytest.mark.quick
def test_a_copy_of_the_file_resumes_and_another_file_does_not(project, tmp_path, monkeypatch):
    folder = stored_run(tmp_path / "run", project())
    monkeypatch.chdir("../elsewhere")
    monkeypatch.setattr("tfrl.system.imports.loaded_files", {})  # As in a new process.
    monkeypatch.setattr("sys.path", [each for each in sys.path if str(tmp_path) not in each])
    with pytest.raises(UserError, match=f"--trust_code={tmp_path}/project/envs/shop.py"):
        plan_run({"log_dir": folder})
    copy = shutil.copy("../project/envs/shop.py", "copy.py")
    flags = {"log_dir": folder, "env_type": f"{copy}:Shop"}
    assert plan_run(flags)[1].config.environment.env_type == "copy.py:Shop"
    (tmp_path / "elsewhere/shop.py").write_text(SHOP + "Shop.limit = 2\n")
    with pytest.raises(UserError, match="cannot go on with --env_type"):
        plan_run(flags | {"env_type": "shop.py:Shop"})


@pytest.mark.quick
def test_a_new_run_inherits_the_task_by_any_path_to_it(project, tmp_path):
    folder = stored_run(tmp_path / "run", project() | {"action_repeat": 3})
    flags = {"initialize_from": folder, "env_type": "./envs/shop.py:Shop"}
    assert plan_run(flags)[1].config.environment.action_repeat == 3


def test_code_from_elsewhere_needs_naming_and_an_edit_is_noticed(
    train, command, tmp_path, monkeypatch, helpers_with_tensorflow
):
    source = tmp_path / "elsewhere" / "mine.py"
    source.parent.mkdir()
    source.write_text(
        "from tests.support.envs.basic import Corridor\nfrom keras.layers import Flatten\n"
    )
    named = {"env_type": f"{source}:Corridor", "network_configuration": f"{source}:Flatten"}
    folder, quick = train(**named), {"show_episodes": "none", "episode_count": 1}
    assert f"--trust_code={source}" in train.output

    def in_a_new_process(name, **flags):
        monkeypatch.setattr(imports, "loaded_files", {})
        monkeypatch.setattr(sys, "path", [each for each in sys.path if each != str(source.parent)])
        return command(name, **{"log_dir": folder} | flags)

    half_named = {"env_type": named["env_type"]}
    for name, flags in (
        *(("train", {}), ("test", {}), ("test", half_named), ("export", {})),
        ("train", {"log_dir": tmp_path / "new", "initialize_from": folder}),
    ):
        status, _, error = in_a_new_process(name, **flags)
        assert status == 2 and f"--trust_code={source}" in error
    assert in_a_new_process("train", **named)[0] == 0
    assert in_a_new_process("export", trust_code=source)[0] == 0
    assert in_a_new_process("test", trust_code=source.parent, **quick)[::2] == (0, "")

    source.write_text(source.read_text() + "# An edit.\n")
    assert "has been edited" in in_a_new_process("test", trust_code=source, **quick)[2]
    assert len(rows(folder / "test_statistics.log")) == 2
    flags = {"trust_code": source, "resume": True, "max_timestep": 33}
    assert "has been edited" in in_a_new_process("train", **flags)[2]
    (change,) = json.loads((folder / "config.json").read_text())["changes"]
    assert f"code of {source}:Corridor" in change["settings"]
