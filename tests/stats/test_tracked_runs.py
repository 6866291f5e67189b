"""The names and the state that a run has at an experiment tracker."""

import os
import sys
from unittest import mock

import pytest

from tests.support.rig import write_rows
from tfrl.runs.folder import RunFolder
from tfrl.stats.loggers import mlflow_run, wandb_run

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("tracker", [mlflow_run, wandb_run])
def test_metrics_keep_distinct_names(tracker):
    names = ["return_红方", "return_蓝方", "a/b", "a:b", "a_b", "a b", "_x", "m__x", "🔴", "🔵"]
    names += ["x" * 300 + each for each in "ab"]
    allowed = [tracker._allowed(name) for name in names]
    assert len(set(allowed)) == len(names)
    assert allowed[:2] == names[:2] and "a_b" in allowed


def test_a_test_leaves_a_tracked_run_in_the_state_that_training_gave_it(tmp_path, monkeypatch):
    wandb = mock.Mock(Settings=dict)
    wandb.init.return_value.configure_mock(entity="ann", project="tfrl", id="1")
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(os, "nice", int)
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def connected(is_training):
        run = wandb_run.WandbRun({"max_timestep": 32}, RunFolder(tmp_path), 0, is_training)
        run.connect()
        run.close()
        return run

    def state_after_a_test():
        connected(is_training=False).finish(was_interrupted=False)
        if wandb.init.call_args.kwargs["settings"]["x_update_finish_state"]:
            return wandb.init.return_value.finish.call_args.kwargs["exit_code"]
        return "untouched"

    for was_interrupted in (True, False):
        training = connected(is_training=True)
        assert state_after_a_test() == "untouched"
        training.finish(was_interrupted)
        assert state_after_a_test() == was_interrupted

    (tmp_path / "wandb_run.json").write_text('{"ids": ["ann/tfrl/1"]}')
    for step, state in ((16, "untouched"), (32, 0)):
        write_rows(tmp_path / "metrics.jsonl", [{"global_step": step}])
        assert state_after_a_test() == state
