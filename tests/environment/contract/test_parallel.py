"""Instances that disturb each other only when they step at the same moment."""

from types import SimpleNamespace

import pytest

import tfrl
from tests.support.rig import QUICK, training_episodes
from tests.support.surveys import TEST, returns_of_test, surveyed, task
from tfrl.environment.contract.survey import Neighbours, Parallel, compare_in_parallel
from tfrl.execution.processes import count
from tfrl.system.errors import UserError


@pytest.mark.parametrize("neighbours", [Neighbours.SAME_PROCESS, Neighbours.OTHER_PROCESSES])
@pytest.mark.parametrize(("is_shared", "result"), [(True, "DIFFERS"), (False, "EQUAL")])
def test_a_shared_file_shows_only_in_parallel(neighbours, is_shared, result, tmp_path):
    spec = surveyed(**task("JobFile", path=str(tmp_path / "job"), is_shared=is_shared))
    assert not spec.interference and spec.reaches_out
    assert compare_in_parallel(spec, neighbours) is Parallel[result]


def test_instances_that_share_a_file_step_one_at_a_time(train, command, tmp_path, monkeypatch):
    monkeypatch.setattr(count, "_WORTHWHILE_SECONDS", 0)
    flags = task("JobFile", path=str(tmp_path / "job"))
    folder = train(
        **flags, compilation="graph", show_episodes="all", save_episode_gif=False, max_timestep=16
    )
    assert "Worker processes" not in train.output
    assert {row["extrinsic_reward"] for row in training_episodes(folder)} == {5}
    assert tfrl.test(folder, TEST).mean_return == 5
    with pytest.raises(UserError, match="same moment"):
        tfrl.test(folder, TEST | {"thread_count": 2})
    assert len(returns_of_test(folder, thread_count=2, strict_contract=False)) == 4
    for parallel in {"process_count": 2}, {"thread_count": 2}, {"env_backend": "subprocess"}:
        error = command("train", **QUICK | flags | parallel, log_dir=tmp_path / "refused")[2]
        assert f"same moment, as they do with --{next(iter(parallel))}" in error


@pytest.mark.parametrize(
    ("neighbours", "reaches_out", "result"),
    [
        (Neighbours.OTHER_PROCESSES, False, Parallel.EQUAL),
        (Neighbours.OTHER_PROCESSES, True, Parallel.UNKNOWN),
        (Neighbours.SAME_PROCESS, False, Parallel.UNKNOWN),
    ],
)
def test_what_never_repeats_is_safe_only_in_processes_that_share_nothing(
    neighbours, reaches_out, result
):
    spec = SimpleNamespace(interference=None, is_repeatable=False, reaches_out=reaches_out)
    assert compare_in_parallel(spec, neighbours) is result
