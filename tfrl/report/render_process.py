"""The drawing process: replays episodes and writes their files, away from the training threads."""

import json
import os
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.outputs import RecordingConfig
from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.probe import probe_start
from tfrl.environment.screens.frame_capture import CapturedFrames, FrameCapture
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.parts import open_runner
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.report.episode_content import EpisodeContent
from tfrl.report.run_page import Report
from tfrl.runs.episode_folders import EpisodeFolders
from tfrl.runs.folder import RunFolder
from tfrl.runs.test_log import shown_settings
from tfrl.spaces.observations import ObservationHead
from tfrl.stats.episode_log import OBSERVATIONS_FILE
from tfrl.stats.explanation.agents import AgentEpisode
from tfrl.stats.pictures.figures import draw_learning_curve
from tfrl.stats.pictures.gif import GifFrames, write_gif, write_screens
from tfrl.system.errors import UserError, one_line
from tfrl.system.files import json_line, jsonable, last_json_line

_DEFAULT_FRAMES_PER_SECOND = 8
_SLOWEST_THINNED_FRAME = 0.1


class RenderProcess:
    """The object that the recorder calls in its low-priority child process."""

    def __init__(self, folder: RunFolder, config: RecordingConfig) -> None:
        os.nice(10)
        self._folder = folder
        self._config = config
        self._episodes = EpisodeFolders(folder.episodes, config.episode_disk_budget * 1e6)
        self._report = Report(folder)

    def draw_curve(self, title: str) -> Path:
        metrics, returns = self._report.metrics.refresh(), self._report.returns.refresh()
        baselines = last_json_line(self._folder.baselines).get("baselines", {})
        draw_learning_curve(self._folder.curve, title, metrics, returns, baselines)
        return self._folder.curve

    def write_report(self) -> None:
        self._report.write()

    def capture(
        self, spec: EnvironmentSpec, trace: EpisodeTrace, render: bool
    ) -> CapturedFrames | None:
        return replay_and_capture(spec, trace, self._config.max_gif_frames, render)

    def write(
        self,
        spec: EnvironmentSpec,
        trace: EpisodeTrace,
        captured: CapturedFrames,
        agents: list[AgentEpisode],
        has_gif: bool,
    ) -> tuple[str, str | None, int]:
        """Writes an episode's folder. Returns its name, any drawing error, and folders trimmed."""
        if not self._folder.has_room_for_pictures():
            raise UserError("The disk is nearly full, and what is left is kept for checkpoints.")
        content = EpisodeContent(trace, captured, agents)
        summary = jsonable(trace.summary)
        if "settings" in summary:
            summary["settings"] = shown_settings(self._folder, summary["settings"])
        data: dict[str, Any] = {
            "summary": summary,
            "is_whole": trace.final_observation is not None,
            "frame_steps": [frame.step for frame in captured.frames],
        }
        name, problem = self._episodes.unused_name(trace.summary), None
        with self._episodes.writing(name) as folder:
            _write_logs(folder, data, content.rows)
            if content.large_observations:
                _write_arrays(folder / OBSERVATIONS_FILE, content.large_observations)
            try:
                content.write_player_files(folder, _decision_seconds(spec))
                if has_gif and (content.heatmaps or spec.observations.sets):
                    title, captions = _title(spec, trace.summary), content.captions()
                    frames = GifFrames(
                        title, captured.frames, content.heatmaps, content.values, captions
                    )
                    self._draw(folder, spec, frames, data["frame_steps"])
            except Exception as error:  # The log is worth keeping without its pictures.
                (folder / "episode.gif").unlink(missing_ok=True)
                problem = one_line(error)
        return name, problem, self._episodes.trim()

    def _draw(
        self, folder: Path, spec: EnvironmentSpec, frames: GifFrames, steps: list[int]
    ) -> None:
        config = self._config
        if config.save_episode_gif:
            seconds = config.gif_speed or _natural_delay(spec, steps)
            write_gif(folder / "episode.gif", frames, seconds, config.compress_gif)
        is_deleted = config.save_episode_gif and config.delete_screens_after_making_gif
        if config.save_episode_screen and not is_deleted:
            write_screens(folder / "screens", frames, steps)


def _write_logs(folder: Path, about: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    """Writes episode.log, and episode.json from the same text, so that rows are encoded once."""
    lines = [json_line(row) for row in rows]
    (folder / "episode.log").write_text("".join(lines), encoding="utf-8")
    whole = f'{json.dumps(about)[:-1]}, "steps": [{", ".join(line[:-1] for line in lines)}]}}'
    (folder / "episode.json").write_text(whole, encoding="utf-8")


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """As `np.savez_compressed`, which would take a head named `file` for its own argument."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values)


def _decision_seconds(spec: EnvironmentSpec) -> float:
    return spec.config.repeats[0] / (spec.frames_per_second or _DEFAULT_FRAMES_PER_SECOND)


def _natural_delay(spec: EnvironmentSpec, frame_steps: list[int]) -> float:
    one_decision = _decision_seconds(spec)
    stride = frame_steps[1] - frame_steps[0] if len(frame_steps) > 1 else 1
    return min(one_decision * stride, max(one_decision, _SLOWEST_THINNED_FRAME))


def _title(spec: EnvironmentSpec, summary: dict[str, Any]) -> str:
    name = spec.title
    if summary["source"] == "baseline":
        return f"{name} · played by {summary['compared_with']}"
    kind = " ".join([*summary.get("kept_as", ())[-1:], summary["source"]])
    return f"{name} · {kind} episode after {summary['global_step']:,} steps"


def replay_and_capture(
    spec: EnvironmentSpec, trace: EpisodeTrace, max_frames: int, render: bool
) -> CapturedFrames | None:
    """The frames of a replay of the trace, or None if the environment behaves differently."""
    spec = with_private_generators(spec).for_replaying()
    with closing(open_runner(spec, "The replayed environment", render)) as runner:
        runner.reset(trace.start or probe_start(spec, 0))
        capture = FrameCapture(runner.env, spec, max_frames, len(trace))
        states = [*trace.steps.world_state, trace.final_world_state]
        actions = spec.actions.decode(trace.steps.action)
        for step, state in enumerate(states):
            # Forced states skip the first observation, and a graph world's noise is not kept.
            comparable = not trace.has_states or (step > 0 and not spec.is_graph_world)
            if comparable and not _sees_the_same(runner, trace, step):
                return None
            if trace.has_states and state is not None:
                runner.env.unwrapped.state = np.array(state, np.float64)  # type: ignore[attr-defined]
            capture.add_frame(step, is_last=step == len(trace))
            if step < len(trace):
                result = runner.step(actions[step])
                capture.add_info(runner.info)
                same_reward = np.isclose(result.raw_reward, trace.steps.raw_reward[step])
                if not trace.has_states and not same_reward:
                    return None
        return capture.captured


def _sees_the_same(runner: EnvRunner, trace: EpisodeTrace, step: int) -> bool:
    expected = trace.observation_at(step) or {}
    # Graph twins compute in float32, and Gymnasium in float64.
    tolerance = 1e-2 if trace.has_states else 1e-6

    def is_same(head: ObservationHead) -> bool:
        both = [each[head.name] for each in (runner.observation, expected)]
        both = list(map(head.entities.digest, both)) if head.entities else both
        return np.allclose(both[0], both[1], tolerance, tolerance)

    return not expected or all(map(is_same, runner.spec.observations.heads))
