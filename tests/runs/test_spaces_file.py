"""Spaces as a run stores them, and which changes to them matter."""

import json

import numpy as np
import pytest
from gymnasium import spaces

from tests.support.random_spaces import random_space
from tests.support.rig import (
    TINY,
    spec_of,
)
from tests.support.task_runs import env
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.runs.spaces_file import build_space, check_spaces_of_run, describe_space, write_spaces
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-np.inf, np.inf, (2, 3)),
        spaces.Box(np.array([-np.inf, 0.1]), np.array([2, np.inf]), dtype=np.float64),
        spaces.Box(0, 255, (4, 4, 3), np.uint8),
        spaces.Box(0, 1, (2,), bool),
        spaces.Box(-3, 3, (), np.int64),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]]),
        spaces.MultiDiscrete([3, 3], np.int32),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 2]),
        spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Tuple([spaces.Box(0, 1, (1,))]))]),
        spaces.Tuple([spaces.Dict({1: spaces.MultiBinary(1)}), spaces.Discrete(1)]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_a_space_is_stored_whole(space):
    stored = describe_space(space)
    rebuilt = build_space(json.loads(json.dumps(stored, allow_nan=False)))
    assert rebuilt == space and repr(rebuilt) == repr(space)


@pytest.mark.parametrize(
    ("other", "part"),
    [({"most": 10}, "the action space"), ({"start": 1}, "level"), ({"key": "depth"}, "missing")],
)
def test_spaces_that_would_mean_something_else_are_refused(tmp_path, other, part):
    folder, config = RunFolder(tmp_path), resolve(TINY | env("Reshaped")).config
    write_spaces(folder, spec_of(**env("Reshaped")))
    check_spaces_of_run(folder, config, spec_of(**env("Reshaped")), "")
    with pytest.raises(UserError, match=f"spaces differ.*{part}.* Mend it"):
        check_spaces_of_run(folder, config, spec_of(**env("Reshaped", **other)), "Mend it")


def test_random_spaces_are_stored_whole():
    for seed in range(300):
        space = random_space(np.random.default_rng(seed))
        stored = describe_space(space)
        rebuilt = build_space(json.loads(json.dumps(stored, allow_nan=False)))
        assert describe_space(rebuilt) == stored and type(rebuilt) is type(space)
        assert spaces.flatdim(rebuilt) == spaces.flatdim(space)
