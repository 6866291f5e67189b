"""Runs that are rolled back or opened from elsewhere, and flags that were misread."""

import json
import shutil
import sys
import tomllib
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.support.rig import QUICK, TINY, rows, spec_of
from tfrl.algorithms.ops.schedules import optimizer_schedules
from tfrl.config.environment import EnvironmentConfig
from tfrl.config.fields import settings_of
from tfrl.environment.spec import observed
from tfrl.exporting import opponent
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.config_file import read_stored, write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import plan_run
from tfrl.runs.settings import memory
from tfrl.runs.settings.resolve import resolve, unused_flags
from tfrl.runs.settings.schema import TrainConfig
from tfrl.stats.pictures.heatmaps import FrameInputs
from tfrl.stats.pictures.value_maps import ValueMaps, play_probe_episode
from tfrl.stats.pictures.value_plane import plane_heatmap
from tfrl.system.errors import UserError

SHOP = """
from tests.support.envs.basic import Corridor

class Shop(Corridor):
    def __init__(self, prices=None):
        super().__init__()
"""


class LinearCritic:
    def __init__(self, weights):
        self._weights = np.asarray(weights, np.float32)

    def states(self, observation):
        return np.zeros((len(observation["observation"]), 0))

    def values(self, observation, state):
        return observation["observation"] @ self._weights


def test_a_rolled_back_run_keeps_nothing_of_the_undone_weights(train, command):
    flags = {"save_interval_step": 16, "learning_rate": 0}
    folder = train(**flags)
    old = tfrl.test(folder, {"episode_count": 2})
    old_weights = Checkpoints(RunFolder(folder)).latest().weights
    Checkpoints(RunFolder(folder)).save_best(
        Checkpoint(32, 2, old_weights, {"best_metric": "extrinsic_reward", "best_score": 99})
    )
    (folder / "checkpoints/step_000000032.npz").unlink()

    train(**flags | {"learning_rate": 0.1, "resume": True})
    assert rows(folder / "test_statistics.log") == []
    assert Checkpoints(RunFolder(folder)).best().progress["best_score"] < 99
    assert [each.name[:7] for each in folder.glob("episodes/*test_step*")] == ["undone_"] * 2
    (undone,) = rows(*folder.glob("undone_*_test_statistics.log"))
    assert rows(folder / undone["file"]) == old.episodes
    assert len(list(folder.glob("checkpoints/undone_*_best.npz"))) == 1
    assert command("test", log_dir=folder, episode_count=2, show_episodes="none")[0] == 0
    assert rows(folder / "test_statistics.log")[0]["value"] != old.statistics["value"]


@pytest.mark.quick
def test_a_steps_value_map_shows_its_latest_weights(tmp_path):
    spec = spec_of("tests.support.envs.basic:Corridor")
    maps = ValueMaps(tmp_path / "value_maps.jsonl", spec, play_probe_episode(spec), ())
    for step, weight in ((16, 1), (32, 1), (32, 0)):
        maps.add(step, LinearCritic([weight, weight]), {})
    stored = rows(tmp_path / "value_maps.jsonl")
    assert [(row["global_step"], np.any(row["grid"])) for row in stored] == [(16, 1), (32, 0)]


@pytest.mark.quick
def test_an_opponent_is_fixed_for_one_command_and_current_in_the_next(tmp_path, monkeypatch):
    checkpoints = Checkpoints(RunFolder(tmp_path))
    monkeypatch.setattr(opponent, "load_agent", lambda *_: checkpoints.latest().weights["w"])

    def after_training_to(weight):
        checkpoints.save(Checkpoint(32, 1, {"w": np.array(weight)}, {}), keep=1)
        return opponent.load_opponent(RunFolder(tmp_path), "latest")

    with opponent.pinned_opponents():
        assert (after_training_to(1), after_training_to(2)) == (1, 1)
    assert (after_training_to(2), after_training_to(3)) == (2, 3)


@pytest.mark.quick
def test_a_saved_preset_holds_another_only_if_that_was_named(tmp_path):
    def saved(**flags):
        tfrl.save_preset(tmp_path / "mine.toml", {"gamma": 0.5} | flags)
        return tomllib.loads((tmp_path / "mine.toml").read_text())

    assert saved() == saved(preset="AUTO") == {"gamma": 0.5}
    assert saved(algorithm="a2c") == {"algorithm": "a2c", "a2c": {"gamma": 0.5}}
    assert saved(preset="atari")["frame_stack"] == saved(env_type="Pong-v4")["frame_stack"] == 4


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


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "halfway"),
    [
        ({"learning_rate_decay": True}, 0.5),
        ({"alpha_decay": False, "learning_rate_schedule": "exponential"}, 1),
        ({"learning_rate_schedule": "constant"}, 1),
    ],
)
def test_a_decay_rate_of_0_is_judged_by_the_schedule_in_force(flags, halfway):
    resolved = resolve(TINY | flags | {"learning_rate": 1, "learning_rate_decay_rate": 0})
    assert optimizer_schedules(resolved.config.optimizer, 50, 100)["learning_rate"] == halfway
    assert ("learning_rate_decay_rate" in unused_flags(resolved)) == (halfway == 1)


@pytest.mark.quick
@pytest.mark.parametrize("name", ["learning_rate", "entropy", "clip"])
def test_a_decay_rate_of_0_is_refused_where_it_has_no_meaning(name):
    with pytest.raises(UserError, match=f"--{name}_decay_rate=0 suits only"):
        resolve(TINY | {f"{name}_schedule": "inverse_time", f"{name}_decay_rate": 0})


@pytest.mark.quick
def test_no_flags_help_calls_it_by_another_flags_name():
    settings = settings_of(TrainConfig).values()
    aliases = {each.alias for each in settings if each.alias}
    words = {word.strip(":,.") for each in settings for word in each.description.lower().split()}
    assert {"alpha", "beta"} <= aliases and not aliases & words


@pytest.mark.quick
@pytest.mark.parametrize("flags", [{"env_restarts": 1}, {"env_backend": "subprocess"}])
def test_the_memory_check_counts_subprocesses_whoever_chose_them(flags, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1e8)
    spec, sizes = spec_of("tests.support.envs.basic:Corridor"), QUICK | {"environment_count": 16}
    memory.check_fits_memory(resolve(sizes).config, spec)
    with pytest.raises(UserError, match="--environment_count=16 would need"):
        memory.check_fits_memory(resolve(sizes | flags).config, spec)


@pytest.mark.quick
def test_the_memory_check_counts_a_tests_subprocesses(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 1e8)
    memory.check_test_fits(100, 8, 32)
    with pytest.raises(UserError, match="--thread_count=8 would need"):
        memory.check_test_fits(100, 8, 32, in_subprocesses=True)


@pytest.mark.quick
def test_the_heatmap_of_a_wide_observation_needs_little_memory():
    width, weights = 10_000, np.zeros(10_000)
    weights[[3, 400]] = 1
    spec = observed(spaces.Box(0, 1, (width,)), EnvironmentConfig(), "float32")
    episode = {"observation": np.random.default_rng(0).random((6, width), np.float32)}
    critic = LinearCritic(weights)
    views = FrameInputs(episode, critic.states(episode))
    tracemalloc.start()
    try:
        heatmap = plane_heatmap(spec, episode, list(range(6)), views, critic, ())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert heatmap.dimensions == (3, 400) and peak < 30e6
    assert (np.diff(heatmap.grids, axis=2) > 0).all() and (np.diff(heatmap.grids, axis=1) < 0).all()
