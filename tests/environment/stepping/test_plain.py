"""The runner for ordinary steps is only a quicker way to the same results."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optree import tree_leaves

from tests.support.rig import spec_of
from tfrl.environment.backends.in_process import InProcessBackend
from tfrl.environment.episodes import EpisodePlan, EpisodeSource
from tfrl.environment.stepping.plain import PlainRunner
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.system.seeds import Purpose


@pytest.mark.quick
@pytest.mark.parametrize(
    "env_type", ["Corridor", "Masked", "HalfActive", "Flagged", "Mixed", "Uneven", "Lives"]
)
def test_the_quick_runner_gives_the_general_ones_results(env_type):
    spec, generator = spec_of(f"tests.support.envs.basic:{env_type}"), np.random.default_rng(0)
    source = EpisodeSource(EpisodePlan(1, Purpose.TRAINING), 3, step_cap=9)
    quick, general = (InProcessBackend(spec, range(3), source, x) for x in (PlainRunner, EnvRunner))
    actions = spec.actions
    view = quick.reset()
    general.reset()
    for _ in range(25):
        policy = np.zeros((3, actions.logit_count + 2 * actions.number_count))
        noise = actions.draw_noise(generator, (3,), float)
        action = actions.sample(actions.masked(policy, view.mask), noise)
        ours, theirs = quick.step(action), general.step(action)
        assert ours.finals.keys() == theirs.finals.keys()
        for first, second in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
            assert_array_equal(first, second)
        view = ours.view
