"""How many cores an update takes."""

import pytest

from tfrl.algorithms.acting.compiler import computing_threads
from tfrl.runs.settings.resolve import resolve

pytestmark = pytest.mark.quick


def test_only_wide_or_recurrent_updates_take_more_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(3), raising=False)
    cases = [{}, {"minibatch_size": 1024}, {"network_has_internal_state": True, "thread_count": 2}]
    counts = [computing_threads(resolve(each | {"preset": "none"}).config.agent) for each in cases]
    assert counts == [1, 2, 3]


def test_large_off_policy_updates_get_a_second_thread(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(2), raising=False)
    flags = {"preset": "none", "algorithm": "sac", "minibatch_size": 256}
    configs = [resolve(flags | {"hidden_sizes": width}).config.agent for width in ("128", "256")]
    assert [computing_threads(each) for each in configs] == [1, 2]
