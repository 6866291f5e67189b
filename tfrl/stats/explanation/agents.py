"""Splits an episode into each agent's own, so that it can be explained."""

import dataclasses
from typing import NamedTuple

import numpy as np
from optree import tree_map

from tfrl.environment.episodes import EpisodeTrace, Steps
from tfrl.environment.multi_agent.results import OPPONENT, PAST_VERSION
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.screens.frame_capture import CapturedFrames
from tfrl.environment.spec import EnvironmentSpec
from tfrl.stats.explanation.episode import Explanation

MAX_EXPLAINED = 12
"""Of an episode's agents, in the order of their first turns. The log has the others' steps."""


class AgentEpisode(NamedTuple):
    """One agent's part in an episode, in the spaces of its own policy."""

    name: str | None
    """None for a lone agent, whose part is the whole episode."""
    policy: int
    played_by: str | None
    """The opponent that took its place, if one did."""
    moves: np.ndarray
    """The steps of the whole episode at which it decided."""
    spec: EnvironmentSpec
    trace: EpisodeTrace
    captured: CapturedFrames
    """It has a frame for its latest decision at each of the episode's frames."""
    explanation: Explanation | None = None

    def latest_decisions(self, steps: np.ndarray) -> np.ndarray:
        """For steps of the whole episode: its decision there, or else its last one before."""
        return np.maximum(np.searchsorted(self.moves, steps, "right") - 1, 0)


def split_by_agent(
    spec: EnvironmentSpec, trace: EpisodeTrace, captured: CapturedFrames
) -> list[AgentEpisode]:
    if not spec.roster:
        return [AgentEpisode(None, 0, None, np.arange(len(trace)), spec, trace, captured)]
    agents = spec.agent_of(trace.steps.observation)
    return [
        _part(spec, trace, captured, agent, np.flatnonzero(agents == agent))
        for agent in dict.fromkeys(agents.tolist())
    ]


def _part(
    spec: EnvironmentSpec,
    trace: EpisodeTrace,
    captured: CapturedFrames,
    agent: int,
    moves: np.ndarray,
) -> AgentEpisode:
    policy = spec.lineup.policy_of[agent]
    steps = _own_steps(spec, trace, policy, moves)
    last = tree_map(lambda x: x[-1], steps.observation) if trace.final_observation else None
    own = dataclasses.replace(trace, steps=steps, final_observation=last, captured=None)
    is_opponent = spec.is_opponent(trace.steps.observation)[moves[0]]
    played_by = str(trace.summary.get(OPPONENT, PAST_VERSION)) if is_opponent else None
    about = spec.lineup.agents[agent], policy, played_by, moves, spec.of_policy(policy), own
    part = AgentEpisode(*about, CapturedFrames(is_past_live_capture=captured.is_past_live_capture))
    latest = part.latest_decisions(np.array([frame.step for frame in captured.frames]))
    for decision, frame in zip(*np.unique(latest, return_index=True), strict=True):
        plain = captured.frames[frame]._replace(step=int(decision), rgb=None, text=None)
        part.captured.frames.append(plain)
    part.captured.infos = [captured.infos[move] for move in moves if move < len(captured.infos)]
    return part


def _own_steps(spec: EnvironmentSpec, trace: EpisodeTrace, policy: int, moves: np.ndarray) -> Steps:
    assert trace.moves is not None
    lineup, steps = spec.lineup, tree_map(lambda values: values[moves], trace.steps)
    logits, means, log_stds = spec.actions.split_policy(steps.policy)
    columns = lineup.columns[policy]
    own = logits[:, columns.logits], means[:, columns.numbers], log_stds[:, columns.numbers]
    raw = trace.moves.rewards[moves]
    manipulated = make_manipulator(spec.config.extrinsic_reward_manipulator)(raw)
    gamma = trace.steps.discount.max()  # Every step but a terminal one has it.
    return steps._replace(
        observation=spec.own_observation(policy, steps.observation),
        action=lineup.own_action(policy, steps.action),
        policy=np.concatenate(own, axis=1),
        raw_reward=raw,
        manipulated_reward=manipulated,
        discounted_reward=manipulated,
        discount=gamma * ~np.isin(moves, trace.moves.terminated),
    )
