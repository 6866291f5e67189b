"""What an episode's log, player and GIF show, for a single agent and for several."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.multi_agent.results import OPPONENT
from tfrl.environment.screens.frame_capture import CapturedFrames
from tfrl.environment.spec import EnvironmentSpec
from tfrl.report.player_data import episode_data, screen_data, write_data
from tfrl.spaces.actions import ActionSpec, CategoricalHead
from tfrl.stats.episode_log import large_observations, step_rows
from tfrl.stats.explanation.agents import AgentEpisode
from tfrl.stats.explanation.episode import Explanation
from tfrl.stats.pictures.heatmaps import Heatmap

_MAPS_IN_A_GIF = 2


class EpisodeContent:
    """A single agent's episode."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        trace: EpisodeTrace,
        captured: CapturedFrames,
        explanation: Explanation,
    ) -> None:
        self._spec, self._trace, self._captured = spec, trace, captured
        self._explanation, self.heatmaps = explanation, explanation.heatmaps
        self.rows = step_rows(spec, trace, captured)
        self.large_observations = large_observations(spec.observations, trace.steps.observation)
        self.values = trace.steps.value
        """[L]: for the plot beneath the GIF."""

    def write_player_files(self, folder: Path, seconds_per_step: float) -> None:
        data = episode_data(self._spec, self._trace, self._captured, self._explanation)
        data["secondsPerStep"] = seconds_per_step
        write_data(folder, data, self._captured.frames, self.heatmaps, self._explanation.values)

    def captions(self) -> list[str]:
        returns = np.cumsum([0, *(row["extrinsic_reward"] for row in self.rows)])
        return [
            _caption(self._spec.actions, self.rows, frame.step, returns[frame.step])
            for frame in self._captured.frames
        ]


class GameContent:
    """An episode of several agents. Each step shows the agent whose turn it is."""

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
            about = {"agent": each.name} | ({"is_opponent": True} if each.is_opponent else {})
            own = step_rows(each.spec, each.trace, each.captured)
            for move, row in zip(each.moves.tolist(), own, strict=True):
                screen = {"screen": texts[move]} if move in texts else {}
                self.rows[move] = {"step": move} | about | row | {"step": move} | screen
            large = large_observations(each.spec.observations, each.trace.steps.observation)
            self.large_observations |= {f"{each.name}/{k}": v for k, v in large.items()}
        ours = [each for each in agents if not each.is_opponent] or agents
        self.values = ours[0].trace.steps.value[ours[0].latest_decisions(np.arange(len(trace)))]
        self.heatmaps = [
            self._along_the_game(each, each.explanation.heatmaps[0])
            for each in ours[:_MAPS_IN_A_GIF]
            if each.explanation and each.explanation.heatmaps
        ]

    def write_player_files(self, folder: Path, seconds_per_step: float) -> None:
        agents = [
            {
                "name": each.name,
                "playedBy": self._trace.summary.get(OPPONENT) if each.is_opponent else None,
                "return": float(each.trace.steps.raw_reward.sum()),
                "episode": each.explanation
                and episode_data(each.spec, each.trace, each.captured, each.explanation),
            }
            for each in self._agents
        ]
        data = {"agents": agents, "turns": self._turns.tolist(), "secondsPerStep": seconds_per_step}
        frames = self._captured.frames
        write_data(folder, data | screen_data(frames), frames, self.heatmaps, self.values)

    def captions(self) -> list[str]:
        returns, captions = np.cumsum([0, *self._trace.steps.raw_reward]), []
        for step in (frame.step for frame in self._captured.frames):
            mover = self._agents[self._turns[min(step, len(self.rows) - 1)]]
            captions.append(_caption(mover.spec.actions, self.rows, step, returns[step]))
        return captions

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
