"""Replay stores of made-up steps."""

import numpy as np
from numpy.testing import assert_array_equal
from optree import tree_map

from tfrl.config.replay import ReplayConfig
from tfrl.experience.composite import CompositeBatch, StoredSteps
from tfrl.experience.replay.store import ReplayStore
from tfrl.experience.replay.trajectory_index import spans
from tfrl.spaces.actions import Action


