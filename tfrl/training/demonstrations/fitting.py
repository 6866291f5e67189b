"""Fits an off-policy algorithm to stored transitions alone."""

import time

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.demonstration_samples import returns_to_go
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.replay.store import ReplayStore
from tfrl.networks.estimators.model import EstimatorModel
from tfrl.networks.moments import moments_of
from tfrl.networks.network import Network
from tfrl.runs.loop_state import State
from tfrl.system import seeds
from tfrl.system.lazy import tf
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.demonstrations.cloning import FROZEN_COUNT, fit_normalizers
from tfrl.training.monitor import Monitor
from tfrl.training.replay import Replay


class Fitting:
    """The `Source` of such a run. Its global step counts gradient steps."""

    replay: Replay | None = None
    awaits_report = is_exhausted = False

    def __init__(self, agent: GlobalAgent, store: ReplayStore) -> None:
        self._agent, self._store = agent, store

    @property
    def is_mid_round(self) -> bool:
        return self.awaits_report

    def advance(self, monitor: Monitor) -> None:
        agent, start = self._agent, time.perf_counter()
        config, window = agent.config, agent.config.window
        decisions = config.batches.minibatch_size or config.batches.batch_size
        count = config.updates.minibatch_count * max(decisions // window.length, min(decisions, 2))
        generator = seeds.generator(config.run.seed, "replay", agent.global_step)
        drawn = self._store.draw_uniformly(count, window.length, generator, margins=window[1:])
        assert drawn is not None
        metrics, _ = agent.update_from_replay(drawn, np.ones_like(drawn.reward[:1]))
        agent.global_step += config.updates.minibatch_count
        monitor.on_update(metrics, time.perf_counter() - start)
        self.awaits_report = True

    def state(self) -> State:
        return {}

    def finish(self) -> bool:
        """Returns whether it stopped before --max_timestep, which it never does."""
        return False


def fit_to_returns(network: Network, episodes: list[Demonstration], config: LearningConfig) -> None:
    """Fixes the normalisers, and starts the critics at the mean return.

    The rewards' offset then has no say in their scale, and costs the critics no time.
    """
    returns = np.concatenate([returns_to_go(each, config) for each in episodes])
    if moments := network.return_moments:
        moments.merge(moments_of(tf.constant(returns[:, None]), tf.ones(len(returns))))
        moments.count.assign(FROZEN_COUNT)
    fit_normalizers(network, episodes, config, freezes=True)
    for member in network.model.members:
        if isinstance(member, EstimatorModel):
            member.start_values_at(returns.mean() / float(network.reward_scale()))
