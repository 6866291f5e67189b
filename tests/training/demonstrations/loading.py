"""Loads demonstrations without a run."""

import numpy as np
from numpy.testing import assert_allclose
from optree import tree_map

from tests.support.rig import spec_of
from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.environment.supervisor import Supervisor
from tfrl.training.demonstrations.source import DemonstrationSource

HEADER = "episode,step,observation[0],observation[1],action,reward,terminated\n"
CLEAN = HEADER + "a,0,1,0,1,0.5,0\na,1,2,1,0,1.25,1\nb,0,3,0,1,0,0\nb,1,4,1,,,\n"


def load(entry, env_type="tests.support.envs.basic:Corridor", count=None, **flags):
    spec, config = spec_of(env_type, **flags), DemonstrationConfig(str(entry), count)
    return DemonstrationSource(config, spec, 1, (), Supervisor(spec.config)).load()


def from_text(folder, text, *arguments, encoding="utf-8", **flags):
    (folder / "log.csv").write_bytes(text.encode(encoding))
    return load(folder / "log.csv", *arguments, **flags)


def assert_same(ours, theirs):
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs, strict=True):
        tree_map(lambda a, b: assert_allclose(np.float64(a), np.float64(b), atol=1e-6), one, other)
