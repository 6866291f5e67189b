"""What an episode's log, player and GIF show."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.screens.frame_capture import CapturedFrames
from tfrl.report.player_data import episode_data, screen_data, write_data
from tfrl.spaces.actions import ActionSpec, CategoricalHead
from tfrl.stats.episode_log import large_observations, step_rows
from tfrl.stats.explanation.agents import AgentEpisode
from tfrl.stats.pictures.heatmaps import Heatmap

_MAPS_IN_A_GIF = 2


class EpisodeContent:
    """Each step shows the agent whose turn it is. A lone agent's name appears nowhere."""

    def __init__(
        self, trace: EpisodeTrace, captured: CapturedFrames, agents: list[AgentEpisode]
    ) -> None:
        self._trace, self._captured, self._agents = trace, captured, agents
        self._turns = np.zeros(len(trace), int)
        self.rows: list[dict[str, Any]] = [{}] * len(trace)
        self.large_observations: dict[str, np.ndarray] = {}
        texts = {frame.step: frame.text for frame in captured.frames if frame.text is not None}
        for index, each in enumerate(agents):
            self._turns[each.moves] = index
            about: dict[str, Any] = {} if each.name is None else {"agent": each.name}
            about |= {"is_opponent": True} if each.played_by else {}
            own = step_rows(each.spec, each.trace, each.captured)
            for move, row in zip(each.moves.tolist(), own, strict=True):
                screen = {"screen": texts[move]} if move in texts else {}
                self.rows[move] = {"step": move} | about | row | screen
            large = large_observations(each.spec.observations, each.trace.steps.observation)
            prefix = "" if each.name is None else f"{each.name}/"
            self.large_observations |= {prefix + name: values for name, values in large.items()}
        ours = [each for each in agents if not each.played_by] or agents
        self.values = ours[0].trace.steps.value[ours[0].latest_decisions(np.arange(len(trace)))]
        """[L]: for the plot beneath the GIF."""
        self.heatmaps = [each for agent in ours[:_MAPS_IN_A_GIF] for each in self._maps_of(agent)]

    def write_player_files(self, folder: Path, seconds_per_step: float) -> None:
        frames, first = self._captured.frames, self._agents[0]
        agents: list[dict[str, Any]] = [
            {
                "name": each.name,
                "playedBy": each.played_by,
                "return": float(each.trace.steps.raw_reward.sum()),
                "episode": each.explanation
                and episode_data(each.spec, each.trace, each.captured, each.explanation),
            }
            for each in self._agents
        ]
        if first.name is None and first.explanation:
            data, values = agents[0]["episode"], first.explanation.values
        else:
            data = {"agents": agents, "turns": self._turns.tolist()} | screen_data(frames)
            values = self.values
        write_data(
            folder, data | {"secondsPerStep": seconds_per_step}, frames, self.heatmaps, values
        )

    def captions(self) -> list[str]:
        returns, captions = np.cumsum([0, *self._trace.steps.raw_reward]), []
        for step in (frame.step for frame in self._captured.frames):
            mover = self._agents[self._turns[min(step, len(self.rows) - 1)]]
            captions.append(_caption(mover.spec.actions, self.rows, step, returns[step]))
        return captions

    def _maps_of(self, agent: AgentEpisode) -> list[Heatmap]:
        """One of several agents has room only for its first."""
        maps = agent.explanation.heatmaps if agent.explanation else []
        return maps if agent.name is None else [self._along_the_game(agent, x) for x in maps[:1]]

    def _along_the_game(self, agent: AgentEpisode, heatmap: Heatmap) -> Heatmap:
        """The agent's heatmap at each of the game's frames, held between its turns."""
        decisions = agent.latest_decisions(np.array([each.step for each in self._captured.frames]))
        frames = np.searchsorted([each.step for each in agent.captured.frames], decisions)
        steps = agent.latest_decisions(np.arange(len(self.rows) + 1))
        return replace(
            heatmap,
            title=f"{agent.name}: {heatmap.title[:1].lower()}{heatmap.title[1:]}",
            grids=heatmap.grids[frames],
            markers=None if heatmap.markers is None else heatmap.markers[frames],
            backdrops=None if heatmap.backdrops is None else heatmap.backdrops[frames],
            visits=None if heatmap.visits is None else heatmap.visits[steps],
        )


def _caption(actions: ActionSpec, rows: list[dict[str, Any]], step: int, so_far: float) -> str:
    caption = f"step {step:>{len(str(len(rows)))}}/{len(rows)}  return {so_far:<8.5g}"
    if step < len(rows):
        row = rows[step]
        if "agent" in row:
            caption += f" {row['agent']}{' (opponent)' if 'is_opponent' in row else ''}:"
        caption += f" value {row['value']:<8.4g}"
        if "intrinsic_reward" in row:
            caption += f" novelty {row['intrinsic_reward']:<8.3g}"
        caption += f" action {_named(actions, row['action'])}"
        if "member" in row:
            caption += f"  member {row['member']}, repeat {row['repeat']}"
    return caption


def _named(actions: ActionSpec, action: Any) -> str:
    """An action as a row has it, by its option's name if it is a single choice."""
    head = actions.heads[0]
    if isinstance(action, int) and isinstance(head, CategoricalHead):
        start = int(head.start[0])
        return actions.names[head.name].options_of(0, start, head.sizes[0])[action - start]
    return _brief(action)


def _brief(action: Any) -> str:
    if isinstance(action, dict):
        return " ".join(f"{name}={_brief(part)}" for name, part in action.items())
    if isinstance(action, list):
        return " ".join(map(_brief, action[:6])) + (" …" if len(action) > 6 else "")
    return f"{action:+.2f}" if isinstance(action, float) else str(action)
