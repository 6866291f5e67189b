"""The policy that acts in NumPy."""

import pytest

from tests.support.agents import (
    assert_numpy_acts_as_the_graph,
)
from tests.support.rig import Rig

PICTURE = "tests.support.envs.basic:picture"


@pytest.mark.parametrize(
    "flags",
    [
        {"activation": "elu", "hidden_sizes": "5,6,7"},
        {
            "activation": "silu",
            "separate_actor_from_critic": False,
            "network_has_internal_state": True,
        },
        {
            "env_type": "tests.support.envs.basic:Recall",
            "network_has_internal_state": True,
            "hidden_sizes": "5,6",
        },
        {
            "env_type": "tests.support.envs.basic:Recall",
            "network_has_internal_state": True,
            "recurrent_cell": "gru",
        },
        {
            "env_type": "tests.support.envs.basic:Recall",
            "activation": "relu",
            "frame_stack": 3,
            "parameters_type": "float64",
        },
        {"env_type": PICTURE, "env_kwargs": {"shape": [24, 24, 3]}, "network_configuration": "mlp"},
    ],
    ids=str,
)
def test_acting_in_numpy_agrees_with_the_graph(flags):
    rig = Rig(learning_rate=0.05, recurrent_size=4, **flags)
    rig.learn()
    assert_numpy_acts_as_the_graph(rig)
