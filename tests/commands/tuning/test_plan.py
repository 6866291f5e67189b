"""What a search will try, and what it refuses before it starts."""

import pytest

from tests.support.searches import (
    SMALL_SEARCH,
    space_file,
)
from tfrl.algorithms.registry import ALGORITHMS
from tfrl.commands.tuning.plan import plan_search
from tfrl.commands.tuning.space import DEFAULT_SPACES, read_space
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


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


def test_a_space_may_be_typed_loosely(tmp_path):
    text = '\ufeff"--Learning_Rate" = { Low = "1e-4", High = 0.1, log = true }\r\n[PPO]\r\n'
    (tmp_path / "loose.toml").write_text(text + "gamma = [0.5, 0.9, 0.9]\r\n")
    space_file(tmp_path)
    assert read_space(tmp_path / "loose.toml", "ppo") == read_space(tmp_path / "space.toml", "ppo")


def test_parallel_trials_sets_the_runs_at_a_time(tmp_path):
    flags = SMALL_SEARCH | {"log_dir": tmp_path}
    assert plan_search(flags | {"parallel_trials": 5}).slot_count == 5
    with pytest.raises(UserError, match="--worker_count says"):
        plan_search(flags | {"parallel_trials": 5, "ray_address": "local"})


def test_demonstrations_need_the_environments_name(command, tmp_path):
    status, _, error = command("tune", log_dir=tmp_path, demonstrations="log.csv")
    assert status == 2 and "Add --env_type" in error


def test_a_search_space_with_another_toolkits_name_gets_the_flag(command, tmp_path):
    (tmp_path / "space.toml").write_text("lr = [0.1, 0.2]")
    error = command("tune", log_dir=tmp_path / "search", search_space=tmp_path / "space.toml")[2]
    assert "Did you mean learning_rate?" in error
