"""Schedules go on from where they are when a resume changes --max_timestep."""

from types import SimpleNamespace

import pytest

from tests.support.rig import rows
from tfrl.algorithms.ops.schedules import Budget, optimizer_schedules
from tfrl.config.fields import build_config, flatten_config
from tfrl.runs.opening import with_continued_schedules
from tfrl.runs.settings.resolve import resolve
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick

LINEAR = {"learning_rate_schedule": "linear", "learning_rate": 1}


def started(**flags):
    return resolve({"preset": "none", "max_timestep": 100_000} | flags).config


def resumed(before, step, max_timestep, **flags):
    config = build_config(
        TrainConfig, flatten_config(before) | flags | {"max_timestep": max_timestep}
    )
    return with_continued_schedules(before, config, step)


def scheduled(config, name, *steps):
    agent, found = config.agent, []
    for step in steps:
        values = optimizer_schedules(agent.optimizer, step, agent.run.max_timestep)
        for component in (agent.make_algorithm(), *agent.make_terms()):
            component._attached = SimpleNamespace(config=agent)
            values |= component.schedules(step)
        found.append(values[name])
    return pytest.approx(found)


def test_exploration_that_has_ended_stays_ended():
    dqn = resumed(started(algorithm="dqn"), 100_000, 10**6)
    assert scheduled(dqn, "exploration_epsilon", 100_000, 150_000) == [0.05, 0.05]
    ppo = resumed(started(entropy_schedule="linear"), 100_000, 10**6)
    assert scheduled(ppo, "entropy_coefficient", 100_000, 150_000) == [0, 0]


def test_exploration_that_is_under_way_goes_on_from_its_value():
    dqn = resumed(started(algorithm="dqn"), 10_000, 910_000)
    assert scheduled(dqn, "exploration_epsilon", 10_000, 110_000) == [0.525, 0.05]


@pytest.mark.parametrize("budget", [60_000, 10**6])
@pytest.mark.parametrize("shape", ["linear", "exponential", "inverse_time", "stepwise"])
def test_a_schedule_goes_from_where_it_is_to_where_it_would_have_ended(shape, budget):
    before = started(learning_rate_schedule=shape)
    after = scheduled(resumed(before, 40_000, budget), "learning_rate", 40_000, budget)
    assert after == scheduled(before, "learning_rate", 40_000, 100_000).expected


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("learning_rate", LINEAR),
        ("clip_range", {"clip_schedule": "linear", "clip_range": 1}),
        ("tau", {"algorithm": "dqn", "tau_schedule": "linear", "tau": 1}),
    ],
)
def test_what_learning_needs_goes_on_at_a_tenth_after_reaching_zero(name, flags):
    once = resumed(started(**flags), 100_000, 300_000)
    assert scheduled(once, name, 100_000, 200_000, 300_000) == [0.1, 0.05, 0]
    assert scheduled(resumed(once, 300_000, 500_000), name, 300_000, 400_000) == [0.1, 0.05]


def test_a_period_of_its_own_that_ends_learning_is_refused_with_a_remedy_that_works():
    before = started(**LINEAR, learning_rate_decay_steps=100_000)
    with pytest.raises(UserError, match=r"Add --learning_rate_decay_rate=0\.1"):
        resumed(before, 100_000, 200_000)
    after = resumed(before, 100_000, 200_000, learning_rate_decay_rate=0.1)
    assert scheduled(after, "learning_rate", 150_000) == [0.1]


def test_a_rollback_undoes_later_changes_of_the_budget():
    extended = Budget(100).changed(100, 1000)
    assert extended.progress(50) == 0.5
    assert extended.changed(50, 550).progress(300) == 0.75
    assert extended.changed(0, 500) == Budget(500)


def test_an_extended_run_stores_where_its_schedules_were(train, command):
    folder = train(**LINEAR | {"learning_rate": 0.01, "save_interval_step": 16})
    assert command("train", log_dir=folder, max_timestep=64, resume=True)[0] == 0
    assert command("train", log_dir=folder, max_timestep=80, resume=True)[0] == 0
    rates = [row["learning_rate"] for row in rows(folder / "metrics.jsonl")]
    assert rates == pytest.approx([0.01, 0.005, 0.001, 0.0005, 0.001])
