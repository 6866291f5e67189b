"""Which weights a stored opponent plays with, while its run trains on."""

import numpy as np
import pytest

from tfrl.exporting import opponent
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.folder import RunFolder

pytestmark = pytest.mark.quick


def test_an_opponent_is_fixed_for_one_command_and_current_in_the_next(tmp_path, monkeypatch):
    checkpoints = Checkpoints(RunFolder(tmp_path))
    monkeypatch.setattr(opponent, "load_agent", lambda *_: checkpoints.latest().weights["w"])

    def after_training_to(weight):
        checkpoints.save(Checkpoint(32, 1, {"w": np.array(weight)}, {}), keep=1)
        return opponent.load_opponent(RunFolder(tmp_path), "latest")

    with opponent.pinned_opponents():
        assert (after_training_to(1), after_training_to(2)) == (1, 1)
    assert (after_training_to(2), after_training_to(3)) == (2, 3)
