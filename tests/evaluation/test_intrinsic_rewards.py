"""An evaluation measures novelty in batches of one width."""

import numpy as np

from tests.support.rig import spec_of
from tfrl.environment.backends.base import VectorStep, View
from tfrl.evaluation import episode


def test_a_long_episode_is_measured_batch_by_batch_and_in_order(monkeypatch):
    monkeypatch.setattr(episode, "_MAX_BATCH_STEPS", 3)
    widths = []

    def measure(seen, reached):
        widths.append(len(seen["observation"]))
        return (seen["observation"] + reached["observation"])[:, 0]

    rewards = episode.IntrinsicRewards(spec_of("tests.support.envs.basic:Counter"), measure, None)
    for time in range(7):
        seen, reached = ({"observation": np.array([[each]])} for each in (time, time + 1))
        rewards.add(seen, VectorStep(View(reached, None, None, None), None, {}, {}), column=0)
    assert rewards.rewards() == [1, 3, 5, 7, 9, 11, 13] and widths == [3, 3, 3]
