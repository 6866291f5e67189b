"""What TensorBoard's own reader makes of a resumed run."""

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tfrl.stats.loggers.built_in import TensorBoardLogger

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("resumed", "kept"), [(10, [10, 15]), (0, [15])])
def test_tensorboard_drops_the_points_that_a_resume_undoes(tmp_path, resumed, kept):
    for first, steps in ((0, [10, 20, 30]), (resumed, [15])):
        logger = TensorBoardLogger(first)
        logger.start({}, tmp_path)
        for step in steps:
            logger.log(step, {"loss": 1.0})
    board = EventAccumulator(str(tmp_path / "events")).Reload()
    assert [each.step for each in board.Tensors("loss")] == kept
