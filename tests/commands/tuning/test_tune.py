"""`tfrl tune`: its search space, its choices, and whole searches."""

import subprocess
import sys
import threading
import time
import tomllib

import pytest

from tests.support.rig import QUICK, as_arguments, page_data
from tfrl.algorithms.registry import ALGORITHMS
from tfrl.commands.tuning.plan import plan_search
from tfrl.commands.tuning.progress import runs_done_and_left
from tfrl.commands.tuning.scheduler import Scheduler
from tfrl.commands.tuning.slot import News, Outcome
from tfrl.commands.tuning.space import DEFAULT_SPACES, read_space
from tfrl.report.search_page import verdict
from tfrl.runs.search_file import is_search, read_search
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError

SPACE = "learning_rate = { low = 1e-4, high = 1e-1, log = true }\ngamma = [0.5, 0.9]\n"
SMALL_SEARCH = QUICK | {"env_type": "tests.support.envs.basic:Bandit", "max_timestep": 128}
SMALL_SEARCH |= {"save_interval_step": 64, "episode_count": 4}
SMALL_SEARCH |= {"finalist_count": 1, "rerun_seed_count": 1}


def space_file(folder, text=SPACE):
    (folder / "space.toml").write_text(text)
    return str(folder / "space.toml")


class MadeUpSlot:
    """Runs no training. A run scores `score(flags, is_rerun)` at each of ten checkpoints."""

    def __init__(self, score):
        self.score = score

    def start(self, job):
        self.job, self.step, self.is_stopped = job, 0, False

    def poll(self):
        score = self.score(self.job.flags, self.job.test_flags is not None)
        if self.is_stopped or self.step == 1000:
            return News([], Outcome("complete", test={"extrinsic_reward": score}))
        self.step += 100
        return News([(self.step, score)], None)

    def stop(self):
        self.is_stopped = True


class NoWaiting(threading.Event):
    def wait(self, timeout=None):
        return False


def made_up_search(folder, score=lambda flags, is_rerun: flags["learning_rate"], **flags):
    flags |= {
        "env_type": "tests.support.envs.basic:Bandit",
        "max_timestep": 1000,
        "save_interval_step": 100,
    }
    plan = plan_search(flags | {"log_dir": folder / "search", "search_space": space_file(folder)})
    Scheduler(plan, [MadeUpSlot(score), MadeUpSlot(score)], lambda run: None).run(NoWaiting())
    return plan.search


@pytest.mark.quick
@pytest.mark.parametrize("pruning", [True, False])
def test_the_search_homes_in_prunes_and_finds_what_mattered(tmp_path, pruning):
    search = made_up_search(tmp_path, trial_count=24, pruning=pruning)
    assert search.trials[0].settings["learning_rate"] == search.start["learning_rate"]
    assert len({each.seed for each in search.trials}) == 24
    assert search.winner().settings["learning_rate"] > 0.05
    assert search.importances["learning_rate"] > 2 * search.importances["gamma"]
    pruned = [each for each in search.trials if each.state == "pruned"]
    assert bool(pruned) == pruning and all(300 <= each.step < 1000 for each in pruned)
    assert runs_done_and_left(search)[1] == 0


@pytest.mark.quick
def test_the_winner_is_chosen_on_fresh_seeds_and_may_be_the_untuned_settings(tmp_path):
    def lucky_in_trials(flags, is_rerun):
        distance = abs(flags["learning_rate"] - 1e-3)
        return -distance if is_rerun else distance

    search = made_up_search(
        tmp_path, lucky_in_trials, trial_count=6, finalist_count=2, rerun_seed_count=4
    )
    assert [len(each.scores) for each in search.candidates()] == [4, 4, 4]
    assert not {each.seed for each in search.reruns} & {each.seed for each in search.trials}
    assert search.winner().name == "untuned" and "No trial beat" in verdict(search)


@pytest.mark.quick
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_has_a_space_that_it_accepts(tmp_path, algorithm):
    env_type = (
        "tests.support.envs.basic:Bandit"
        if algorithm == "dqn"
        else "tests.support.envs.basic:Target"
    )
    flags = {"env_type": env_type, "algorithm": algorithm, "gamma": 0.5, "log_dir": tmp_path}
    flags |= {"demonstrations": "random"}
    searched = plan_search(flags).search.space
    assert searched.keys() == read_space(DEFAULT_SPACES, algorithm).keys() - {"gamma"}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama = [0.9]", "Did you mean gamma?"),
        ("gamma = 0.9", "needs choices or a range"),
        ("gamma = [0.9, 7]", "gamma"),
        ("gamma = { min = 0.1, max = 0.9 }", "has min, max"),
        ("gamma = { low = 0.9, high = 0.1 }", "below its high"),
        ("gamma = { low = 0, high = 0.5, log = true }", "above 0"),
        ('optimizer = { low = "adam", high = "sgd" }', "List its choices"),
        ("seed = [1, 2]", "cannot be searched"),
        ("[dqn]\ntau = [0.1]", "names no flag for ppo"),
        ("gamma: [0.9]", "not readable TOML"),
    ],
)
def test_a_mistake_in_a_space_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        plan_search({"search_space": space_file(tmp_path, text), "log_dir": tmp_path / "search"})


@pytest.mark.quick
def test_a_space_may_be_typed_loosely(tmp_path):
    text = '\ufeff"--Learning_Rate" = { Low = "1e-4", High = 0.1, log = true }\r\n[PPO]\r\n'
    (tmp_path / "loose.toml").write_text(text + "gamma = [0.5, 0.9, 0.9]\r\n")
    space_file(tmp_path)
    assert read_space(tmp_path / "loose.toml", "ppo") == read_space(tmp_path / "space.toml", "ppo")


@pytest.mark.quick
def test_parallel_trials_sets_the_runs_at_a_time(tmp_path):
    flags = SMALL_SEARCH | {"log_dir": tmp_path}
    assert plan_search(flags | {"parallel_trials": 5}).slot_count == 5
    with pytest.raises(UserError, match="--worker_count says"):
        plan_search(flags | {"parallel_trials": 5, "ray_address": "local"})


def test_a_killed_search_goes_on_and_ends_in_a_preset(command, train, tmp_path):
    folder = tmp_path / "search"
    flags = SMALL_SEARCH | {"log_dir": folder, "trial_count": 4, "parallel_trials": 2}
    flags |= {"search_space": space_file(tmp_path)}

    def complete():
        return read_search(folder).ranked_trials() if is_search(folder) else []

    process = subprocess.Popen([sys.executable, "-m", "tfrl", "tune", *as_arguments(flags)])
    while not complete() and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -9
    before = complete()

    status, _, errors = command("tune", **flags | {"gamma": 0.3})
    assert status == 2 and "cannot go on with --gamma=0.3" in errors
    status, out, errors = command("tune", **flags)
    assert (status, errors) == (0, "") and "Resuming after" in out and "left" in out
    search = read_search(folder)
    assert len(complete()) == 4 and all(each in complete() for each in before)
    assert page_data(folder / "index.html")["verdict"] == verdict(search)
    assert "untuned" in out and verdict(search) in out

    best = resolve({"preset": folder / "best.toml"}).config
    winner = search.start | search.winner().settings
    assert best.optimizer.learning_rate == winner["learning_rate"]
    assert best.environment.env_type == "tests.support.envs.basic:Bandit"
    other = {"algorithm": "dqn", "preset": folder / "best.toml"}
    assert resolve(other).config.batches == resolve(other | {"preset": "none"}).config.batches
    assert "seed" not in tomllib.loads((folder / "best.toml").read_text())
    assert command("train", preset=folder / "best.toml", log_dir=tmp_path / "best")[0] == 0
    status, _, errors = command("train", **QUICK, log_dir=folder)
    assert status == 2 and "search" in errors


def test_a_diverged_trial_is_recorded_and_the_search_goes_on(command, tmp_path):
    text = "learning_rate = [3e-4, 1e38]\n"
    flags = SMALL_SEARCH | {
        "env_type": "tests.support.envs.basic:Target",
        "log_dir": tmp_path / "search",
    }
    flags |= {"search_space": space_file(tmp_path, text), "trial_count": 4, "optimizer": "sgd"}
    status, out, _ = command("tune", **flags)
    states = {t.settings["learning_rate"]: t.state for t in read_search(flags["log_dir"]).trials}
    assert status == 0 and states == {3e-4: "complete", 1e38: "diverged"} and "diverged" in out
