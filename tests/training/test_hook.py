"""Control from Python: the hook after each update, and the real task in validation."""

import runpy

import numpy as np
import pytest

import tfrl
from tests.support.rig import QUICK, rows, training_episodes
from tfrl.environment.control import EnvironmentCall, with_call
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder

LEVELS = QUICK | {"env_type": "tests.support.envs.hook:Levels", "max_timestep": 48}


def run(folder, hook, isolate=False, **flags):
    return tfrl.train(None, LEVELS | {"log_dir": folder} | flags, on_update=hook, isolate=isolate)


def levels_of(folder):
    return sorted(
        {(r["global_step"], r["extrinsic_reward_per_step"]) for r in training_episodes(folder)}
    )


def promote_once(update):
    if update.global_step == 16:
        update.set_attr("level", 2)
        assert [level for level, _ in update.call("promote", by=3)] == [5, 5]
    update.log("level", update.get_attr("level")[1])


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"env_backend": "subprocess"},
        {"process_count": 2},
        {"env_type": "tests.support.layers:LevelWorld", "compilation": "xla"},
        {"isolate": True},
    ],
    ids=["in process", "subprocess", "workers", "graph", "isolated"],
)
def test_a_hook_changes_the_training_environments_and_a_resumed_run_keeps_that(tmp_path, flags):
    run(tmp_path, promote_once, **flags | {"max_timestep": 32})
    last = rows(tmp_path / "metrics.jsonl")[-1]
    assert (last["level"], last["validation_extrinsic_reward"]) == (5, 0)
    run(tmp_path, None, resume=True, **flags | {"isolate": False, "compilation": "eager"})
    assert levels_of(tmp_path) == [(16, 0), (32, 5), (48, 5)]


@pytest.mark.parametrize(
    "flags",
    [
        {"overlap": True},
        {"algorithm": "a3c"},
        {"env_restarts": 9, "env_kwargs": {"fails_at": 70}, "max_timestep": 200, "batch_size": 20},
    ],
    ids=str,
)
def test_changes_reach_environments_that_run_ahead_or_restart(tmp_path, flags):
    run(tmp_path, lambda update: update.set_attr("level", 5), **{"max_timestep": 64} | flags)
    assert levels_of(tmp_path)[-1][1] == 5


@pytest.mark.parametrize(
    "flags",
    [{}, {"env_backend": "gymnasium"}, {"env_backend": "envpool"}],
    ids=["twin", "vector form", "envpool"],
)
def test_an_imitation_gives_way_to_the_real_environments(tmp_path, flags):
    flags = flags | {"env_type": "CartPole-v1"}
    run(tmp_path, lambda update: update.set_attr("x_threshold", 0), **flags, max_timestep=40)
    assert training_episodes(tmp_path)[-1]["step"] == 1
    run(tmp_path, None, **flags, resume=True, max_timestep=80)
    assert {row["step"] for row in training_episodes(tmp_path)[-20:]} == {1}


def test_a_hook_reads_metrics_stops_and_sees_each_update_once(tmp_path):
    seen = []

    def watch(update):
        seen.append((update.global_step, "policy_loss" in update.metrics, update.metrics["step"]))
        update.call("promote")
        if update.global_step == 16:
            update.stop()
        return update.global_step == 32

    results = [run(tmp_path, watch, save_interval_step=16) for _ in range(3)]
    assert [(each.global_step, each.was_stopped) for each in results] == [
        (16, True),
        (32, True),
        (48, False),
    ]
    assert seen == [(step, True, 4) for step in (16, 32, 48)]
    assert levels_of(tmp_path) == [(16, 0), (32, 1), (48, 2)]


def test_a_hooks_mistakes_are_named_and_the_run_is_saved(tmp_path):
    def careless(update):
        for mistake, message in (
            (lambda: update.set_attr("levl", 1), "Did you mean level"),
            (lambda: update.set_attr("level", object()), "could not repeat"),
            (lambda: update.log("loss", 1), "cannot log under 'loss'"),
            (lambda: update.log("validation_mine", 1), "cannot log under"),
            (lambda: update.log("mine", np.nan), "finite numbers"),
        ):
            with pytest.raises(tfrl.UserError, match=message):
                mistake()
        with pytest.raises(tfrl.EnvironmentFailure, match=r"promote\(\) failed"):
            update.call("promote", "x")
        updates.append(update)
        return 1 / 0

    updates = []
    with pytest.raises(ZeroDivisionError, match="The hook careless raised this at step 16"):
        run(tmp_path, careless)
    assert Checkpoints(RunFolder(tmp_path)).steps() == [16]
    with pytest.raises(tfrl.UserError, match="only while its hook runs"):
        updates[0].get_attr("level")


@pytest.mark.quick
def test_a_value_that_is_set_again_and_again_is_remembered_once():
    calls = ()
    for kind, name in [
        ("set", "a"),
        ("call", "f"),
        *[("set", "a"), ("get", "a"), ("set", "b")] * 9,
    ]:
        calls = with_call(calls, EnvironmentCall(kind, name, [], {}))
    assert [each.name for each in calls] == ["a", "f", "a", "b"]


def test_validations_and_tests_play_the_real_task(train, command, tmp_path):
    folder = train(
        **LEVELS, env_kwargs={"level": 1}, validation_env_kwargs={"level": 9}, process_count=2
    )
    (last,) = rows(folder / "metrics.jsonl")
    assert (last["extrinsic_reward"], last["validation_extrinsic_reward"]) == (4, 36)
    few = {"episode_count": 1, "show_episodes": "none"}
    assert tfrl.test(folder, few).mean_return == 36
    assert tfrl.test(folder, few | {"env_kwargs": {"level": 2}}).mean_return == 8
    status, _, errors = command(
        "train", **LEVELS, validation_env_kwargs={"size": 2}, log_dir=tmp_path / "x"
    )
    assert status == 2 and "Change --validation_env_kwargs" in errors


def test_the_curriculum_example_learns_the_real_task(tmp_path):
    example = runpy.run_path("examples/curriculum.py")
    flags = {"log_dir": tmp_path, "show_episodes": "none", "max_timestep": 6000}
    assert example["train"](flags).best_score == 1
    assert rows(tmp_path / "metrics.jsonl")[-1]["distance"] > 2
