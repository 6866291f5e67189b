"""What a command makes of the comparison of instances that step side by side."""

import dataclasses
from types import SimpleNamespace

import pytest

from tests.support.rig import spec_of
from tests.support.task_runs import env
from tfrl.commands.startup.contract import ParallelCheck
from tfrl.config.outputs import RecordingConfig
from tfrl.config.run import ClusterConfig
from tfrl.environment.contract.survey import Neighbours, Parallel
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick

APART, TOGETHER = Neighbours.OTHER_PROCESSES, Neighbours.SAME_PROCESS


def check_that_finds(result, **findings):
    """A check, and the list of the neighbours for which it has compared instances."""
    spec = dataclasses.replace(spec_of(**env("Wage")), **findings)
    compared = []
    supervisor = SimpleNamespace(attempt=lambda *call: compared.append(call[-1]) or result)
    return ParallelCheck(spec, supervisor), compared


@pytest.mark.parametrize("result", [*Parallel, None])
def test_only_equal_episodes_allow_it_and_they_are_compared_once(result):
    check, compared = check_that_finds(result, reaches_out=True)
    is_equal = result is Parallel.EQUAL
    assert check.with_safe_pictures(RecordingConfig()).replays_exactly == is_equal
    assert check.allows(APART) == check.allows(TOGETHER) == is_equal
    assert compared == [APART, TOGETHER]


@pytest.mark.parametrize(
    ("cluster", "threads", "processes", "reaches_out", "refused"),
    [
        ({}, 2, 0, False, "--thread_count=2"),
        ({}, 2, 2, True, "--process_count=2"),
        ({"ray_address": "local"}, 1, 0, True, "--ray_address"),
        ({"ray_address": "local", "worker_count": 1}, 1, 0, True, None),
        ({}, 2, 2, False, None),
        ({}, 1, 1, True, None),
    ],
)
def test_a_flag_is_refused_only_if_its_episodes_are_seen_to_differ(
    cluster, threads, processes, reaches_out, refused
):
    asked = ClusterConfig(**cluster), threads, processes
    check_that_finds(Parallel.UNKNOWN, reaches_out=reaches_out)[0].check_flags(*asked)
    check, compared = check_that_finds(Parallel.DIFFERS, reaches_out=reaches_out)
    if refused:
        with pytest.raises(UserError, match=f"as they do with {refused}"):
            check.check_flags(*asked)
    else:
        check.check_flags(*asked)
        assert compared == []
