"""Schedules, from their flags to their values."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfrl.algorithms.ops.schedules import optimizer_schedules
from tfrl.runs.settings.resolve import resolve

pytestmark = pytest.mark.quick


def scheduled(step, **flags):
    base = {
        "preset": "none",
        "max_timestep": 100,
        "learning_rate": 1,
        "clip_range": 1,
        "entropy_coefficient": 1,
    }
    config = resolve(base | flags).config.agent
    values = optimizer_schedules(config.optimizer, step, config.run.max_timestep)
    for component in (config.make_algorithm(), *config.make_terms()):
        component._attached = SimpleNamespace(config=config)
        values |= component.schedules(step)
    return [values[name] for name in ("learning_rate", "clip_range", "entropy_coefficient")]


@pytest.mark.parametrize(
    ("index", "schedule", "steps", "rate"),
    [
        (0, "learning_rate_schedule", "learning_rate_decay_steps", "learning_rate_decay_rate"),
        (0, "alpha_annealing_function", "alpha_decay_steps", "alpha_decay_rate"),
        (1, "clip_schedule", "clip_decay_steps", "clip_decay_rate"),
        (2, "entropy_schedule", "entropy_decay_steps", "entropy_decay_rate"),
    ],
)
@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("constant", [1, 1, 1]),
        ("linear", [0.625, 0.25, 0.25]),
        ("exponential", [0.5, 0.25, 0.0625]),
        ("inverse_time", [0.4, 0.25, 1 / 7]),
        ("stepwise", [1, 0.25, 0.0625]),
    ],
)
def test_schedules(index, schedule, steps, rate, shape, expected):
    found = np.array(
        [scheduled(step, **{schedule: shape, steps: 10, rate: 0.25}) for step in (5, 10, 20)]
    )
    assert_allclose(found[:, index], expected)
    assert_allclose(np.delete(found, index, 1), 1)


def test_decay_and_entropy_switches():
    assert scheduled(25, alpha_decay=True)[0] == 0.75
    assert scheduled(25, learning_rate_decay=False, learning_rate_schedule="linear")[0] == 1
    assert scheduled(25, entropy_regularization=False)[2] == 0
