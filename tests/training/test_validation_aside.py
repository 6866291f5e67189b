"""Validation in a worker process, while training goes on."""

import threading

import pytest
import threadpoolctl

import tfrl
from tests.support.rig import QUICK, rows
from tests.support.weights import assert_same_weights
from tfrl.evaluation.tester import Tester as Evaluator
from tfrl.execution.processes import count
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.system import threads
from tfrl.system.errors import Interrupted
from tfrl.training import monitor
from tfrl.training.worker_group import WorkerGroup

FLAGS = {"compilation": "graph", "max_timestep": 192, "save_interval_step": 48, "greedy": False}


@pytest.fixture(autouse=True)
def worth_a_process(monkeypatch):
    monkeypatch.setattr(count, "_WORTHWHILE_VALIDATION", 0)
    monkeypatch.setattr(count, "core_count", lambda: 2)
    monkeypatch.setattr(monitor, "SECONDS_BETWEEN_REPORTS", 0)


def hold_up(monkeypatch, step, then=lambda: None):
    """The validation of this step can end only once training has taken two more updates."""
    evaluate, update, is_ahead = Evaluator.evaluate, WorkerGroup.update, threading.Event()

    def held(self, weights, plan, showing):
        if plan.global_step == step:
            assert is_ahead.wait(60)
            then()
        return evaluate(self, weights, plan, showing)

    def counted(self, batch):
        metrics = update(self, batch)
        if self._global_agent.global_step >= step + 32:
            is_ahead.set()
        return metrics

    monkeypatch.setattr(Evaluator, "evaluate", held)
    monkeypatch.setattr(WorkerGroup, "update", counted)


def validated(folder):
    found = [row for row in rows(folder / "metrics.jsonl") if "validation_extrinsic_reward" in row]
    return {row["global_step"]: row["validation_extrinsic_reward"] for row in found}


def test_training_does_not_wait_and_no_result_changes(train, monkeypatch):
    alone = train("alone", **FLAGS, process_count=0)
    hold_up(monkeypatch, 96)
    aside = train(**FLAGS)
    assert "Worker processes: 1, for validation" in train.output
    assert_same_weights(alone, aside)
    assert validated(aside) == validated(alone) and list(validated(aside)) == [48, 96, 144, 192]
    assert rows(aside / "validations.jsonl") == rows(alone / "validations.jsonl")
    steps = [row["global_step"] for row in rows(aside / "metrics.jsonl")]
    assert steps == sorted(set(steps))
    first, second = (Checkpoints(RunFolder(each)).best() for each in (alone, aside))
    assert first.global_step == second.global_step


def test_a_validation_that_is_cut_off_is_made_up_for_on_resuming(
    command, train, monkeypatch, tmp_path
):
    def stop():
        raise Interrupted

    with monkeypatch.context() as patch:
        hold_up(patch, 96, stop)
        assert command("train", **QUICK | FLAGS, log_dir=tmp_path / "run")[0] != 0
    assert list(validated(tmp_path / "run")) == [48]
    assert max(Checkpoints(RunFolder(tmp_path / "run")).steps()) >= 128
    first, made_up, *_, last = validated(train(**FLAGS))
    assert (first, last) == (48, 192) and 96 < made_up <= 160


def test_a_run_that_could_not_use_the_process_starts_none(train):
    train(novelty="rnd")
    assert "Worker processes" not in train.output


def test_a_callback_sees_each_validation_before_training_goes_on(tmp_path):
    flags = QUICK | FLAGS | {"log_dir": tmp_path / "run", "env_type": "Acrobot-v1"}
    flags |= {"env_backend": "gymnasium", "episode_step_cap": 5}
    result = tfrl.train(None, flags, callback=lambda validation: validation.global_step == 96)
    assert (result.global_step, result.was_stopped) == (96, True)


@pytest.mark.quick
@pytest.mark.parametrize("is_chosen", [False, True])
def test_numpy_has_one_thread_during_a_run_unless_the_user_chose(is_chosen, monkeypatch, tmp_path):
    for name in threads.BLAS_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    if is_chosen:
        monkeypatch.setenv("OMP_NUM_THREADS", "2")
    pools, seen = threads._thread_pools().select(user_api="blas"), set()

    def look(_=None):
        seen.update(each["num_threads"] for each in pools.info())

    with threadpoolctl.threadpool_limits(2, "blas"):
        tfrl.train(None, QUICK | {"log_dir": tmp_path / "run"}, on_update=look)
        assert seen == {2 if is_chosen else 1}
        look()
        assert 2 in seen
