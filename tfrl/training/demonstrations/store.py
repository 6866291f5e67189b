"""Puts demonstrations into a replay store of their own, from which nothing is ever evicted."""

import numpy as np
from optree import tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.demonstration_samples import learned_rewards
from tfrl.algorithms.learning.replay_layout import blank_step, stacked_heads
from tfrl.config.replay import ReplayConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.composite import CompositeBatch, StoredSteps
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.replay.store import ReplayStore
from tfrl.system.errors import UserError


def check_transitions(episodes: list[Demonstration], algorithm: str, spec: EnvironmentSpec) -> None:
    """Refuses demonstrations that lack what a Q critic learns from."""
    lack = ""
    if not episodes[0].has_rewards:
        lack = "a column 'reward'"
    elif episodes[0].step_components.shape[-1] != spec.component_count:
        lack = "each component of the reward"
    elif not any(map(_transition_count, episodes)):
        lack = "the observation that follows a decision, or a column 'terminated'"
    if lack:
        raise UserError(f"{algorithm} needs {lack} in --demonstrations. BC and PPO can do without.")


def make_demonstration_store(
    episodes: list[Demonstration], config: LearningConfig, spec: EnvironmentSpec
) -> ReplayStore:
    blank, size = blank_step(config, spec), sum(e.length + e.terminated.sum() + 1 for e in episodes)
    store = ReplayStore(
        ReplayConfig(replay_buffer_size=size), blank, 1, stacked_heads(config, spec)
    )
    for number, episode in enumerate(episodes):
        ends = np.flatnonzero(episode.terminated[:-1]) + 1  # Lost lives end a return too.
        for rows in np.split(np.arange(_transition_count(episode)), ends):
            if len(rows):
                store.add(_composite(episode, rows, number, blank, config))
    return store


def _transition_count(episode: Demonstration) -> int:
    return episode.length - (not episode.has_final_observation and not episode.terminated[-1])


def _composite(
    episode: Demonstration,
    rows: np.ndarray,
    number: int,
    blank: StoredSteps,
    config: LearningConfig,
) -> CompositeBatch:
    reward, components = learned_rewards(episode, config)
    empty = tree_map(lambda each: np.zeros((len(rows), *each.shape), each.dtype), blank)
    terminated, following = episode.terminated[rows], episode.mask[rows + 1]
    following[~following.any(1)] = True
    steps = empty._replace(
        observation=tree_map(lambda values: values[rows], episode.observation),
        mask=episode.mask[rows],
        action=tree_map(lambda values: values[rows], episode.action),
        active=episode.active[rows],
        steps=episode.steps[rows],
        terminated=terminated,
        truncated=(rows == rows[-1]) & ~terminated,
        reward=reward[rows],
        is_good=~empty.is_good,
        components=components[rows] if components.size else (),
        final_mask=following if following.size else (),
    )
    beyond = tree_map(lambda values: values[rows[-1:] + 1], episode.observation)
    return CompositeBatch(steps, beyond, np.ones(len(rows)), number)
