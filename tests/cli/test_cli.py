"""The command line: bad input, help and the reference of flags."""

import re
import subprocess
import sys

import pytest

from tests.support.rig import QUICK, ROOT
from tfrl.cli import flags as declared
from tfrl.cli.reference import markdown

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--learning_rat=1", "Did you mean --learning_rate?"),
        ("--env_type=Cartpole-v1", "Did you mean CartPole-v1?"),
        ("--env_type=nowhere.py:Env", "no file"),
        ("--env_type=tests/support/envs/basic.py", "name the class"),
        ("--env_type=tests/support/envs/basic.py:Coridor", "Did you mean Corridor?"),
        ("--env_type=nowhere:Env", "no module 'nowhere'"),
        ("--env_type=builtins:object", "gymnasium.Env"),
        ("--env_type=tests.support.envs.faulty:OldStyle", "terminated, truncated"),
        (
            '--env_type=tests.support.envs.faulty:Faulty --env_kwargs={"fault":"shape","at":0}',
            "declares shape (1,)",
        ),
        ('--env_kwargs={"size":3}', "unexpected keyword argument 'size'"),
        ("--env_kwargs={size:3}", "double quotes"),
        ("--env_type=FrozenLake-v1 --env_backend=graph", "no graph twin"),
        ("--env_backend=envpool --action_repeat=2", "--action_repeat"),
        ("--optimizer=adamm", "Did you mean adam?"),
        ("--optimizer=builtins:dict", "keras.Optimizer"),
        ('--optimizer_kwargs={"nope":1}', "do not fit adam"),
        ("--env_type=tests.support.layers:BranchingWorld", "tf.where"),
        ("--env_type=tests.support.layers:ColumnRewardWorld", "reward must be of shape (3,)"),
        ("--device=gpu:99", "GPUs"),
        ("--device=tpu", "cpu, gpu"),
        ("--env_type=tests.support.envs.basic:Masked --action_repeat=2", "--repeat_filler"),
        (
            "--env_type=examples/tic_tac_toe.py:TicTacToe --env_wrappers=tfrl:AgainstOpponent",
            "factory",
        ),
        (
            '--env_type=tests.support.envs.basic:Counter --env_kwargs={"max_episode_steps":3}',
            "do not fit",
        ),
        ("--algorithm=trpo", "ppo, a2c, a3c"),
        ("--gamma=1.5", "at most 1"),
        ("--learning_rate=nan", "finite"),
        ("--max_timestep=0", "above 0"),
        ("--environment_count=1e30", "GB"),
        ("--frame_stack=1e12", "GB"),
        ("--batch_size=2.5", "whole number"),
        ("--hidden_sizes=64,x", "whole number"),
        ("--hidden_sizes=", "at least one"),
        ("--greedy=perhaps", "true or false"),
        ("--seed", "--name=value"),
        ("CartPole-v1", "--name=value"),
        ("--flagfile=nowhere.txt", "nowhere.txt"),
        ("--preset=cartpol", "Did you mean cartpole?"),
        ("--thread_count=99", "--environment_count"),
        ("--big_batch_size=33", "multiple of the 32"),
        ("--policy_loss=vanilla", "--epoch_count=1"),
        ("--algorithm=a3c --epoch_count=2", "--asynchronous"),
        ("--algorithm=a2c --asynchronous", "a3c"),
        ("--n_step=3", "--nouse_GAE"),
        ("--hindsight", "other goals"),
        ("--action_noise=gaussian", "likelihood ratios"),
        ("--algorithm=ddpg", "discrete"),
        ("--algorithm=td3 --env_type=tests.support.envs.basic:Unbounded", "bounds"),
        ("--algorithm=td3 --env_type=Pendulum-v1 --hindsight", "achieved_goal"),
        ("--algorithm=td3 --env_type=Pendulum-v1 --objective_attention", "is a vector"),
        ("--algorithm=td3 --env_type=Pendulum-v1 --agent_groups=0,1", "agent_count is 1"),
        (
            "--algorithm=td3 --env_type=tests.support.envs.basic:Tradeoff --objective_weights=1",
            "are 2",
        ),
        ("--algorithm=td3 --env_type=Pendulum-v1 --minibatch_count=1e12", "GB"),
        ("--algorithm=sac --env_type=tests.support.envs.basic:Unbounded", "bounds"),
        ("--algorithm=sac --env_type=CartPole-v1", "--algorithm=ppo or dqn"),
        ("--algorithm=dqn --env_type=Pendulum-v1", "--algorithm=sac or ppo"),
        (
            "--algorithm=dqn --env_type=tests.support.envs.basic:Mixed",
            "is continuous. Use --algorithm=ppo.",
        ),
        ("--algorithm=dqn --asynchronous", "DQN does not work with --asynchronous"),
        ("--algorithm=sac --intrinsic_reward --extrinsic_coefficient=0", "an on-policy algorithm"),
        ("--algorithm=sac --loss_terms=entropy", "--target_entropy"),
        ("--algorithm=sac --env_type=Hopper-v5 --preset=auto --nonormalize_rewards", "fixed size"),
        (
            "--algorithm=sac --env_type=tests.support.envs.basic:SteadyPicture "
            "--critic_normalization=hyperspherical",
            "vector inputs",
        ),
        ("--algorithm=sac --env_type=Pendulum-v1 --target_entropy=0.7", "below 0.693"),
        ("--algorithm=dqn --loss_terms=entropy", "--final_epsilon"),
        ("--algorithm=td3 --floating_n", "--n_step=2"),
        ("--algorithm=td3 --hindsight --action_repeat=2", "one step's reward"),
        ("--algorithm=td3 --hindsight --network_has_internal_state", "--frame_stack"),
        ("--extrinsic_reward_manipulator=scale:x", "scale:0.1"),
        ("--extrinsic_reward_manipulator=lambda", "module:function"),
        ("--action_repeat=2 --repeat_filler=9", "Discrete(4)"),
        ("--seeds=1,1", "different numbers"),
        ("--seeds=", "different numbers"),
        ("--seeds=1,2 --seed=3", "either"),
        ("--seeds=1,2 --env_type=Cartpole-v1", "Did you mean"),
        ("--heatmap_dimensions=0,99", "61 dimensions"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, tmp_path, arguments, advice):
    status, _, error = command("train", f"--log_dir={tmp_path}/run", *arguments.split())
    assert status == 2 and advice in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_folders_that_cannot_hold_a_run_are_left_alone(command, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    assert "would overwrite" in command("train", log_dir=tmp_path, **QUICK)[2]
    assert "is a file" in command("train", log_dir=tmp_path / "metrics.jsonl/run", **QUICK)[2]
    (tmp_path / "config.json").write_text("{}")
    assert "is not tfrl's" in command("train", log_dir=tmp_path, **QUICK)[2]
    assert {path.read_text() for path in tmp_path.iterdir()} == {"mine", "{}"}


def test_help_and_flag_errors_do_not_import_tensorflow():
    script = """
import runpy, sys
for command in (["train.py", "--help"], ["test.py", "--help"], ["train.py", "--gamma=2"],
                ["train.py", "--algorithm=td3"], ["train.py", "--hindsight"],
                ["train.py", "--env_type=No-v0"], ["test.py", "--log_dir=nowhere"]):
    sys.argv = command
    try:
        runpy.run_path(command[0], run_name="__main__")
    except SystemExit as stop:
        print("status", stop.code, "tensorflow" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert re.findall(r"status (.*)", output) == ["0 False"] * 2 + ["2 False"] * 5
    assert "Optimiser;" in output and "--checkpoint" in output


def test_the_flag_reference_is_current():
    assert (ROOT / "docs/flags.md").read_text() == markdown() + "\n", "run `make docs`"


def test_some_test_names_every_flag():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    settings = [each for command in declared.all_commands() for each in command.settings]
    assert {each.name for each in settings} - set(re.findall(r"\w+", tests)) == set()
