"""A run's folder: what counts as one, what is tfrl's own in it, and its lock."""

import os
import pickle
import subprocess
import sys

import pytest

import tfrl
from tests.support.rig import QUICK
from tests.support.task_runs import TEST, best_score, contents, env
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import plan_run
from tfrl.system.errors import UserError
from tfrl.system.files import drop_last_rows

pytestmark = pytest.mark.quick


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("config", "has_logs", "is_run"),
    [
        (b'{"format_version": 2}', False, True),
        ('{"format_version": 2}'.encode("utf-16"), False, True),
        (b"damaged", True, True),
        (b'{"model": "of another program"}', False, False),
        (None, True, False),
    ],
)
def test_a_run_is_known_by_its_config_or_else_by_its_logs(tmp_path, config, has_logs, is_run):
    if config:
        (tmp_path / "config.json").write_bytes(config)
    if has_logs:
        (tmp_path / "performance").mkdir()
    assert RunFolder(tmp_path).is_run() == is_run


def test_only_what_tfrl_writes_is_its_own(tmp_path):
    own = ["config.json", "spaces.json", "table.json", "demonstrations.npz", "metrics.jsonl"]
    own += ["validations.jsonl", "baselines.json", "test_statistics.log", ".test.salt"]
    own += ["input_ranges.npz", "value_maps.jsonl", "learning_curve.png", "index.html"]
    own += ["checkpoints", "performance", "events", "episodes", "test_results_9.log"]
    own += ["undone_1_baselines.json", ".digest_metrics.npz", "wandb_run.json", "mlflow_run.json"]
    touch(tmp_path, *own, "export_onnx/signature.json", "exports/mine.csv", "notes.txt", ".lock")
    assert {each.name for each in RunFolder(tmp_path).own_entries()} == {*own, "export_onnx"}


def test_seeds_are_the_runs_that_are_named_by_a_number(tmp_path):
    for name in ("seed_10", "seed_2", "seed_02", "seed_x"):
        touch(tmp_path / name, "config.json", "performance/log")
    (tmp_path / "seed_3").mkdir()
    titles = [each.title for each in RunFolder(tmp_path).seeds()]
    assert titles == [f"{tmp_path.name}/seed_2", f"{tmp_path.name}/seed_10"]


def test_a_tests_results_cannot_lie_outside(tmp_path):
    assert RunFolder(tmp_path).results_of({"file": "../../key"}) == tmp_path / "key"


def test_a_second_trainer_is_refused(command, tmp_path):
    with RunFolder(tmp_path).locked():
        status, _, error = command("train", log_dir=tmp_path, **QUICK)
    assert status == 2 and "Another process" in error


def test_locking_removes_what_a_kill_left_but_not_what_a_tester_is_writing(tmp_path):
    touch(
        tmp_path, "checkpoints/.a.partial", ".old.partial", ".episode.partial/log", ".new.partial"
    )
    for name in (".old.partial", ".episode.partial"):
        os.utime(tmp_path / name, (0, 0))
    with RunFolder(tmp_path).locked():
        assert [each.name for each in tmp_path.rglob("*.partial")] == [".new.partial"]


def test_a_folder_with_files_of_the_same_names_is_not_trained_in(tmp_path):
    touch(tmp_path, "index.html")
    assert plan_run({"log_dir": tmp_path})[0] == RunFolder(tmp_path)
    touch(tmp_path, "checkpoints/mine.pt")
    with pytest.raises(UserError, match="would overwrite its checkpoints"):
        plan_run({"log_dir": tmp_path})


def test_a_child_process_gets_it_without_importing_the_settings(tmp_path):
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).metrics, *sys.modules)"
    sent = pickle.dumps(RunFolder(tmp_path))
    output = subprocess.check_output([sys.executable, "-c", script], input=sent)
    metrics, *modules = output.decode().split()
    assert metrics == str(tmp_path / "metrics.jsonl")
    assert not {"tfrl.runs.settings.schema", "tfrl.algorithms", "tensorflow"} & set(modules)


def test_starting_over_moves_the_run_aside_and_leaves_the_users_files(train, command, tmp_path):
    folder = train(**env("Wage"))
    tfrl.test(folder, TEST)
    old = contents(folder)
    (folder / "notes.txt").write_text("mine")
    for flags, message in [
        ({}, "--env_type=tests.support.envs.tasks:Wage"),
        ({"resume": True}, "either"),
        (env("Missing"), "Missing"),
        (env("Wage") | {"baselines": folder}, "would move"),
    ]:
        status, _, error = command("train", log_dir=folder, start_over=True, **flags)
        assert status == 2 and message in error and not list(tmp_path.glob("run_old*"))
    train(**env("Wage", wage=2), start_over=True)
    (aside,) = tmp_path.glob("run_old_*")
    assert contents(aside) == {k: v for k, v in old.items() if not k.name.endswith(".lock")}
    assert best_score(folder) == 10 and (folder / "notes.txt").read_text() == "mine"
    assert tfrl.test(aside, TEST).mean_return == 5


def test_logs_are_cut_after_their_last_whole_row(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b'{"n": 1}\n{"n": 2}\n\0\0\n{"n": 3}\n{"n": 2}')
    drop_last_rows(path, lambda row: row["n"] <= 2)
    assert path.read_bytes() == b'{"n": 1}\n{"n": 2}\n'
    drop_last_rows(path, lambda row: False)
    assert path.read_bytes() == b""
