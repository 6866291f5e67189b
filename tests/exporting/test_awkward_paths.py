"""An export in a folder whose name TensorFlow reads as a pattern."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.exporting.formats import can_restore_variables

GAME = "examples/tic_tac_toe.py:make"


def test_an_export_loads_from_a_path_that_looks_like_a_pattern(train, tmp_path):
    folder = train(
        "run[1]", env_type=GAME, network_has_internal_state=True, recurrent_size=4, max_timestep=16
    )
    inputs = {
        "observation": np.eye(2, 9, dtype=np.int64),
        "action_mask": np.eye(2, 9) == 0,
        "state": np.ones((2, 16), np.float32),
    }
    results = []
    for output in (tmp_path / "plain", None):
        model = tf.saved_model.load(str(tfrl.export(folder, output)))
        results.append(model.signatures["serving_default"](**inputs))
    plain, frozen = results
    assert frozen.keys() == plain.keys() and not can_restore_variables(tmp_path / "back\\slash")
    for name, values in frozen.items():
        np.testing.assert_allclose(values, plain[name], atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="forbids every option"):
        model.signatures["serving_default"](**inputs | {"action_mask": np.zeros((2, 9), bool)})
