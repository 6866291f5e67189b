"""How many worker processes a command starts."""

import dataclasses

import pytest

from tests.support.rig import spec_of
from tfrl.execution.processes import count
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


def test_auto_starts_processes_only_where_they_pay(monkeypatch):
    monkeypatch.setattr(count, "core_count", lambda: 4)

    def chosen(steps, wanted=None, most=8, env_type="tests.support.envs.basic:Corridor", **flags):
        config = resolve({"env_type": env_type} | flags).config
        spec = dataclasses.replace(spec_of(env_type, **flags), step_seconds=1e-4)
        return count.choose_process_count(wanted, config.agent, spec, steps, most)

    assert [chosen(10**6), chosen(10**6, most=3), chosen(1000), chosen(1000, 2)] == [4, 3, 0, 2]
    assert (
        chosen(10**6, env_restarts=1)
        == chosen(10**6, env_type="tests.support.envs.basic:Blinking")
        == 0
    )
    with pytest.raises(UserError, match="convolutions"):
        chosen(10**6, 2, env_type="tests.support.envs.basic:Blinking")


def test_auto_leaves_a_python_callers_own_code_in_its_process(monkeypatch):
    monkeypatch.setattr(count, "core_count", lambda: 2)
    monkeypatch.setattr(count, "owns_process", lambda: False)

    def chosen(env_type, **flags):
        config = resolve({"env_type": env_type} | flags).config
        spec = dataclasses.replace(spec_of(env_type, **flags), step_seconds=1e-4)
        return count.choose_process_count(None, config.agent, spec, 10**6, 8)

    assert chosen("Acrobot-v1") == 2
    assert chosen("tests.support.envs.basic:Corridor") == 0
    assert chosen("Acrobot-v1", env_wrappers="gymnasium.wrappers:FlattenObservation") == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"overlap": True, "asynchronous": True}, "--asynchronous does not work with"),
        ({"overlap": True, "episode_return": True}, "corrected for the lag"),
        ({"process_count": 1, "thread_count": 2}, "Each thread needs a process"),
        ({"process_count": 2, "ray_address": "local"}, "worker_count"),
    ],
)
def test_combinations_that_make_no_sense_are_refused(flags, cause):
    with pytest.raises(UserError, match=cause):
        resolve(flags)
