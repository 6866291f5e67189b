"""An evaluation measures novelty in batches of one width."""

from types import SimpleNamespace

import numpy as np

from tfrl.evaluation import episode


def test_a_long_episode_is_measured_batch_by_batch_and_in_order(monkeypatch):
    monkeypatch.setattr(episode, "_MAX_BATCH_STEPS", 3)
    widths = []

    def measure(seen, reached):
        widths.append(len(seen["x"]))
        return (seen["x"] + reached["x"])[:, 0]

    spec = SimpleNamespace(observations=SimpleNamespace(bytes_per_step=8))
    rewards = episode.IntrinsicRewards(spec, measure, None)
    for step in range(7):
        rewards.add({"x": np.array([step])}, {"x": np.array([step + 1])})
    assert rewards.rewards() == [1, 3, 5, 7, 9, 11, 13] and widths == [3, 3, 3]
