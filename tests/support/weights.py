"""The weights of runs' last checkpoints."""

from numpy.testing import assert_array_equal

from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder


def last_weights(folder):
    return Checkpoints(RunFolder(folder)).latest().weights


def assert_same_weights(first, second):
    first, second = last_weights(first), last_weights(second)
    assert first.keys() == second.keys()
    for name in first:
        assert_array_equal(first[name], second[name], name)
