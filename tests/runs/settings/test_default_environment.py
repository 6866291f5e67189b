"""The built-in maze is no stand-in for an environment that the user forgot to name."""

import pytest

import tfrl
from tfrl.runs.opening import plan_run

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "flags",
    [
        {"demonstrations": "examples/rules.py:order_up_to"},
        {"baselines": "random,examples/rules.py:order_up_to"},
        {"env_wrappers": "gymnasium.wrappers:FlattenObservation"},
        {"preset": "cartpole"},
    ],
)
def test_flags_for_another_environment_need_its_name(command, tmp_path, flags):
    status, _, error = command("train", log_dir=tmp_path / "run", **flags)
    assert status == 2 and "Add --env_type" in error and not (tmp_path / "run").exists()
    with pytest.raises(tfrl.UserError, match="Add --env_type"):
        tfrl.train(config=flags | {"log_dir": tmp_path / "run"})
    assert plan_run(flags | {"env_type": "KeyDoorMaze-v0", "log_dir": tmp_path})[0].path == tmp_path


@pytest.mark.parametrize("flags", [{"baselines": "random"}, {"preset": "maze"}, {"preset": "none"}])
def test_flags_that_suit_any_environment_start_on_the_maze(tmp_path, flags):
    config = plan_run(flags | {"log_dir": tmp_path})[1].config
    assert config.environment.env_type == "KeyDoorMaze-v0"


def test_a_check_with_wrappers_needs_the_environments_name(command):
    status, _, error = command("check", env_wrappers="gymnasium.wrappers:FlattenObservation")
    assert status == 2 and "Add --env_type" in error
