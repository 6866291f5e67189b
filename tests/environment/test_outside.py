"""Environments that share something with their neighbours, or move the working folder."""

import os
from pathlib import Path

import pytest

import tfrl
from tests.support.rig import QUICK, spec_of, training_episodes
from tfrl.environment.contract import verdict
from tfrl.environment.contract.parallel import Parallel, compare_in_parallel
from tfrl.environment.contract.survey import Neighbours, survey
from tfrl.execution.processes import count
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.migrations import migrated
from tfrl.system.errors import UserError

TEST = {"episode_count": 8, "show_episodes": "none"}


def env(name, **kwargs):
    return {"env_type": f"tests.support.envs.tasks:{name}", "env_kwargs": kwargs}


def surveyed(**flags):
    spec = spec_of(**flags)
    return verdict.with_findings(spec, survey(spec, Neighbours.SAME_PROCESS))


@pytest.mark.parametrize("neighbours", [Neighbours.SAME_PROCESS, Neighbours.OTHER_PROCESSES])
@pytest.mark.parametrize(("is_shared", "result"), [(True, "DIFFERS"), (False, "EQUAL")])
def test_a_shared_file_shows_only_in_parallel(neighbours, is_shared, result, tmp_path):
    spec = surveyed(**env("JobFile", path=str(tmp_path / "job"), is_shared=is_shared))
    assert not spec.interference and spec.reaches_out
    assert compare_in_parallel(spec, neighbours) is Parallel[result]


def test_instances_that_share_a_file_step_one_at_a_time(train, command, tmp_path, monkeypatch):
    monkeypatch.setattr(count, "_WORTHWHILE_SECONDS", 0)
    flags = env("JobFile", path=str(tmp_path / "job"))
    folder = train(**flags, compilation="graph", show_episodes="all", save_episode_gif=False)
    assert "Worker processes" not in train.output
    assert {row["extrinsic_reward"] for row in training_episodes(folder)} == {5}
    assert tfrl.test(folder, TEST).mean_return == 5
    with pytest.raises(UserError, match="same moment"):
        tfrl.test(folder, TEST | {"thread_count": 2})
    assert (
        len(tfrl.test(folder, TEST | {"thread_count": 2, "strict_contract": False}).episodes) == 8
    )
    for parallel in {"process_count": 2}, {"thread_count": 2}, {"env_backend": "subprocess"}:
        error = command("train", **QUICK | flags | parallel, log_dir=tmp_path / "refused")[2]
        assert f"same moment, as they do with --{next(iter(parallel))}" in error


def test_an_environment_may_change_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("simulator").mkdir()
    Path("simulator/wage").write_text("3")
    assert tfrl.train(None, QUICK | env("EntersFolder") | {"log_dir": "run"}).best_score == 15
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


@pytest.mark.quick
def test_a_shared_generator_hides_no_shared_state():
    assert "shares state" in surveyed(**env("SharedClock")).interference


@pytest.mark.quick
@pytest.mark.parametrize(("given", "limit"), [(None, 10), (4, 4), (40, 40)])
def test_the_step_limit_replaces_that_of_a_factory(given, limit):
    spec = spec_of(**env("limited"), max_episode_steps=given)
    assert spec.step_limit == len(survey(spec, Neighbours.NONE).recording.outcome) - 1 == limit


@pytest.mark.quick
def test_a_stored_run_keeps_the_limit_of_its_factory():
    stored = migrated(env("limited") | {"max_episode_steps": 40})
    assert not stored["lift_step_limits"] and spec_of(**stored).step_limit == 10


def test_an_input_that_float32_rounds_away_gets_float64(train):
    folder = train(env_type="tests.support.envs.contract:FarOff")
    assert read_stored(RunFolder(folder)).config.network.parameters_type == "float64"


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (
            {"env_type": "tests.support.envs.contract:FarOff", "parameters_type": "float32"},
            "float64",
        ),
        ({"env_type": "tests.support.envs.contract:DimPicture"}, "255 twice"),
        (env("SelfCentred"), "--normalize_observations"),
    ],
)
def test_inputs_that_would_not_reach_the_network_are_refused(flags, remedy, command, tmp_path):
    status, _, error = command("train", **QUICK | flags, log_dir=tmp_path / "run")
    assert status == 2 and remedy in error and not (tmp_path / "run").exists()
