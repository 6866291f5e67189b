"""The Python functions: callbacks, factories, isolated runs and loaded policies."""

import os
import threading

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tests.support.envs import basic as envs
from tests.support.envs.faulty import Faulty
from tests.support.rig import QUICK, ROOT, player_data, rows
from tfrl.commands import isolation
from tfrl.system import threads

SMALL = {name: value for name, value in QUICK.items() if name != "env_type"}


@pytest.mark.parametrize("isolate", [False, True])
def test_a_callback_sees_validations_and_stops_the_run_which_then_goes_on(tmp_path, isolate):
    config = SMALL | {"log_dir": tmp_path, "max_timestep": 48, "save_interval_step": 16}
    config |= {"best_metric": "-step"}
    seen = []

    def stop_at_32(validation):
        seen.append(validation)
        return validation.global_step == 32

    result = tfrl.train(envs.Corridor, config, callback=stop_at_32, isolate=isolate)
    assert (result.global_step, result.was_stopped) == (32, True)
    result = tfrl.train(envs.Corridor, config, callback=stop_at_32, isolate=isolate)
    assert (result.global_step, result.was_stopped) == (48, False)
    logged = [row for row in rows(tmp_path / "metrics.jsonl") if "validation_step" in row]
    assert [
        (each.global_step, each.score, each.statistics["extrinsic_reward"]) for each in seen
    ] == [
        (row["global_step"], -row["validation_step"], row["validation_extrinsic_reward"])
        for row in logged
    ]
    assert len(seen) == 3 and result.best_score == max(each.score for each in seen)


@pytest.mark.parametrize("isolate", [False, True])
def test_a_callbacks_error_reaches_the_caller_and_leaves_no_thread(tmp_path, isolate):
    threads.run_together([lambda: None] * 2, threading.Event())  # Idle threads stay, for reuse.
    before, idle_count = set(threading.enumerate()), len(threads._idle)
    config = QUICK | {"log_dir": tmp_path, "max_timestep": 1000, "save_interval_step": 16}
    with pytest.raises(ZeroDivisionError):
        tfrl.train(
            config=config | {"asynchronous": True, "thread_count": 2},
            callback=lambda _: 1 / 0,
            isolate=isolate,
        )
    assert {each.name for each in set(threading.enumerate()) - before} <= {"tqdm_monitor"}
    assert len(threads._idle) >= idle_count
    assert tfrl.load_policy(tmp_path).global_step >= 16


@pytest.mark.parametrize("is_picklable", [True, False])
def test_a_closure_trains_draws_and_tests(tmp_path, command, is_picklable):
    held = None if is_picklable else threading.Lock()

    def make(render_mode=None):
        env = envs.Corridor(render_mode, limit=2)
        env.held = held
        return env

    tfrl.train(make, SMALL | {"log_dir": tmp_path, "show_episodes": "best"})
    (gif,) = tmp_path.glob("episodes/*/episode.gif")
    assert all(player_data(gif.parent)["screens"])
    assert "--env_type" in command("test", log_dir=tmp_path)[2]
    wanted = {"episode_count": 3, "show_episodes": "none"}
    assert tfrl.test(tmp_path, wanted, env=make).statistics["step"] == 2
    assert tfrl.test(tmp_path, wanted, env=lambda: envs.Corridor(limit=1)).statistics["step"] == 1
    assert len(rows(tmp_path / "test_statistics.log")) == 2


def test_lambdas_with_other_values_are_other_environments(tmp_path):
    def factory(limit):
        return lambda: envs.Corridor(limit=limit)

    config = SMALL | {"log_dir": tmp_path}
    assert tfrl.train(factory(2), config) == tfrl.train(factory(2), config)
    with pytest.raises(tfrl.UserError, match="cannot go on"):
        tfrl.train(factory(3), config)


def test_an_isolated_run_has_its_own_process_and_the_callers_registry_and_folder(
    tmp_path, monkeypatch
):
    entry = gym.envs.registration.EnvSpec("Here-v0", lambda: envs.Counter(limit=2))
    monkeypatch.setitem(gym.registry, entry.id, entry)
    monkeypatch.chdir(tmp_path)
    runs = [tfrl.train("Here-v0", SMALL, isolate=True).log_dir for _ in range(2)]
    first, second = (rows(tmp_path / run / "metrics.jsonl")[-1] for run in runs)
    assert len({first["pid"], second["pid"], os.getpid()}) == 3 and first["step"] == 2
    isolation._server.close()  # The next run starts another.
    with pytest.raises(tfrl.EnvironmentFailure, match="the simulator broke"):
        tfrl.train(lambda: Faulty("raise"), SMALL, isolate=True)


def test_a_closure_reaches_subprocesses(tmp_path):
    config = SMALL | {"log_dir": tmp_path, "env_backend": "subprocess"}
    tfrl.train(lambda: envs.Counter(limit=2), config)
    last = rows(tmp_path / "metrics.jsonl")[-1]
    assert (last["step"], last["has_tensorflow"]) == (2, 0)
    assert last["validation_has_tensorflow"] == 0
    tested = tfrl.test(tmp_path, {"episode_count": 2, "show_episodes": "none"}, env=envs.Counter)
    assert tested.statistics["has_tensorflow"] == 0


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"config": {"gama": 1}}, "Did you mean gamma"),
        ({"config": {"seeds": [1, 2]}}, "each 'seed'"),
        ({"config": {"env_kwargs": {"x": object()}}}, "factory"),
        ({"config": "preset.toml"}, "dict"),
        ({"env": envs.Corridor()}, "lambda"),
        ({"env": "CartPole-v1", "config": {"env_type": "Acrobot-v1"}}, "either"),
        (
            {"config": {"validation_episode_count": 0}, "callback": print},
            "validation_episode_count",
        ),
    ],
)
def test_mistakes_raise_and_leave_nothing(tmp_path, monkeypatch, arguments, advice):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tfrl.UserError, match=advice):
        tfrl.train(**arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["format_1_grid", "format_1_recurrent"])
def test_stored_runs_act_as_they_were_tested(name):
    folder = ROOT / "tests/runs/stored" / name
    policy, (line,) = tfrl.load_policy(folder), rows(folder / "test_statistics.log")
    expected = rows(folder / line["file"])[0]
    env_type = line["settings"]["env_type"]
    env = gym.make(f"minigrid:{env_type}" if "MiniGrid" in env_type else env_type)
    (observation, _), total = env.reset(seed=expected["seed"]), 0
    for _ in range(expected["step"]):
        observation, reward, *_ = env.step(policy.act(observation))
        total += reward
    assert total == pytest.approx(expected["extrinsic_reward"], 1e-4)


def test_a_policy_needs_its_masks_and_samples_by_its_seed(train):
    run = train(env_type="tests.support.envs.basic:Masked")
    seen, policy = np.zeros(1), tfrl.load_policy(run, "best")
    assert [policy.act(seen, np.eye(3)[legal]) for legal in range(3)] == [0, 1, 2]
    for arguments, advice in {
        (): "action_masks",
        ((0, 0, 0),): "every option",
        ((1, 1),): "3 opt",
    }.items():
        with pytest.raises(tfrl.UserError, match=advice):
            policy.act(seen, *arguments)
    with pytest.raises(tfrl.UserError, match="NaN"):
        policy.act(seen * np.nan, [1, 1, 1])

    def sampled(seed):
        policy = tfrl.load_policy(run, seed=seed)
        return [policy.act(seen, [1, 0, 1], greedy=False) for _ in range(30)]

    assert sampled(1) == sampled(1) != sampled(2) and set(sampled(1)) == {0, 2}
