"""Records episodes in the background: a queue, a thread for the network, and a drawing process.

A failure here loses pictures and warns once, but never stops the run.
"""

import collections
import dataclasses
import enum
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl.config.outputs import RecordingConfig
from tfrl.environment.episodes import TRACE_BYTES, EpisodeTrace
from tfrl.environment.screens.frame_capture import (
    CapturedFrames,
    Frame,
    frame_stride,
    rendering_failed,
)
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.networks.network import Network
from tfrl.networks.variables import Weights
from tfrl.runs.folder import RunFolder
from tfrl.stats.episode_selector import EpisodeSelector
from tfrl.stats.explanation.agents import MAX_EXPLAINED, AgentEpisode, split_by_agent
from tfrl.stats.explanation.episode import explain
from tfrl.stats.input_ranges import InputRanges
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_plane import PlaneAxes
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, Interrupted, last_line
from tfrl.system.messages import WarnOnce
from tfrl.system.processes.parent import ChildDied, ChildProcess
from tfrl.system.watchdog import TICK

MAX_QUEUED = 4
_MAX_PICKED = 256
"""The queue's length for small episodes of evaluations, so that training seldom waits."""


class Pictures(enum.IntEnum):
    """How much of a recorded episode is drawn."""

    NONE = 0
    PLAYER = 1
    """Its screens and heatmaps, for the report's player."""
    GIF = 2


RendererFactory = Callable[[RunFolder, RecordingConfig], Any]
"""Makes the object that the drawing process hosts."""


class EpisodeRecorder:
    """Queues episodes, the learning curve and the report for the drawing process."""

    def __init__(
        self,
        folder: RunFolder,
        config: RecordingConfig,
        spec: EnvironmentSpec,
        supervisor: Supervisor,
        make_renderer: RendererFactory,
        make_network: Callable[[EnvironmentSpec], Network],
    ) -> None:
        self.input_ranges = InputRanges(folder.input_ranges, spec.observations)
        self.on_file: Callable[[Path], None] = lambda _: None
        """Called with each finished picture, on the recorder's thread."""
        self._make_renderer = make_renderer
        self._make_network = make_network
        self._inspectors: dict[tuple[int, ...], Inspector] = {}
        """By the sizes of the choices, since an evaluation's sets may be longer than training's."""
        self.config = config
        self._supervisor = supervisor
        self.captures_live = config.episode_capture == "live"
        """Whether frames are captured during play. It turns true if a replay fails."""
        if config.episode_capture == "auto" and config.show_episodes != "none":
            self.captures_live = not spec.replays_exactly
        self.latest: Path | None = None
        """The newest GIF, or its folder if it has none."""
        self._folder = folder
        self._draws = config.save_episode_gif or config.save_episode_screen
        self._renders = self._draws
        self._warnings = WarnOnce()
        self._jobs: collections.OrderedDict[object, Callable[[], None]] = collections.OrderedDict()
        self._changed = threading.Condition()
        self._is_closing = self._is_abandoned = False
        self._renderer = self._start_renderer()
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    def selector(
        self,
        spec: EnvironmentSpec,
        source: str,
        weights: Callable[[], tuple[Weights, dict[str, Any]]],
    ) -> EpisodeSelector:
        """A selector that feeds this recorder. It blocks on a full queue.

        weights: returns the weights that explain an episode, and further fields for its summary.
        """

        def show(trace: EpisodeTrace, replaces: str | None) -> None:
            chosen, about = weights()
            trace.summary = trace.summary | about
            self._submit(replaces, lambda: self._record(spec, trace, chosen, Pictures.GIF))

        return EpisodeSelector(self.config, self.captures_live, source, show)

    def show_picked(
        self, spec: EnvironmentSpec, trace: EpisodeTrace, weights: Weights, pictures: Pictures
    ) -> None:
        """Queues one of the few episodes that an evaluation has picked."""
        size = len(trace) * spec.observations.bytes_per_step
        size += sum(each.nbytes for each in weights.values())
        limit = max(MAX_QUEUED, min(_MAX_PICKED, TRACE_BYTES // size))
        self._submit(None, lambda: self._record(spec, trace, weights, pictures), limit)

    @property
    def is_behind(self) -> bool:
        return len(self._jobs) > 2 * MAX_QUEUED

    def draw_curve(self, title: str) -> None:
        self._submit("curve", lambda: self.on_file(self._call("draw_curve", title)))

    def refresh_report(self) -> None:
        self._submit("report", lambda: self._call("write_report"))
        with self._changed:
            if "report" in self._jobs:  # It is quick, and would grow stale behind GIFs.
                self._jobs.move_to_end("report", last=False)

    def close(self, finish: bool = True) -> None:
        """Stops the recorder. With `finish`, it waits for queued pictures until interrupted."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        while finish and self._thread.is_alive() and not self._supervisor.interrupt.is_set():
            self._thread.join(TICK)
        if self._thread.is_alive():
            with self._changed:
                self._is_abandoned = True
                self._jobs.clear()
                self._renderer.kill()
            self._thread.join()
        self._renderer.close()

    def _submit(self, kind: str | None, job: Callable[[], None], limit: int = MAX_QUEUED) -> None:
        with self._changed:
            while kind is None and len(self._jobs) >= limit:
                if self._supervisor.is_stopping:
                    return
                self._changed.wait(TICK)
            self._jobs[kind or object()] = job
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._is_closing)
                if not self._jobs:
                    return
                _, job = self._jobs.popitem(last=False)
                self._changed.notify_all()
            try:
                job()
            except Interrupted:
                continue
            except Exception as error:
                self._warn("drawing", f"A picture could not be made: {last_line(error)}")

    def _record(
        self, spec: EnvironmentSpec, trace: EpisodeTrace, weights: Weights, pictures: Pictures
    ) -> None:
        replays = pictures and not self.captures_live
        nothing = CapturedFrames(is_past_live_capture=self.captures_live)
        captured = trace.captured or (self._capture(spec, trace) if replays else nothing)
        if captured.problem and self._draws:
            self._warn("screens", captured.problem)
        captured.frames = [frame for frame in captured.frames if frame.step <= len(trace)]
        if not captured.frames:
            stride = frame_stride(len(trace), self.config.max_gif_frames)
            captured.frames = [Frame(step) for step in (*range(0, len(trace), stride), len(trace))]
        agents = self._explain(spec, trace, weights, captured, bool(pictures and self._draws))
        captured.frames = [frame._replace(cells=None) for frame in captured.frames]
        written = dataclasses.replace(trace, captured=None), captured, agents
        name, problem, removed = self._call("write", spec, *written, pictures is Pictures.GIF)
        folder = self._folder.episodes / name
        gif = folder / "episode.gif"
        if pictures is Pictures.GIF and trace.summary["source"] != "baseline":
            self.latest = next(filter(Path.exists, (gif, folder)), self.latest)
        self.on_file(gif)
        if problem:
            self._warn("drawing", f"A picture could not be made: {problem}")
        if removed:
            self._warn("budget", "episodes/ is at --episode_disk_budget, so some are deleted.")

    def _capture(self, spec: EnvironmentSpec, trace: EpisodeTrace) -> CapturedFrames:
        try:
            captured = self._call("capture", spec, trace, self._renders)
        except EnvironmentFailure as error:
            if not self._renders:
                return CapturedFrames(
                    problem=f"An episode could not be replayed: {last_line(error)}"
                )
            self._renders = False
            self._warn("screens", rendering_failed(last_line(error)))
            return self._capture(spec, trace)
        if captured is None:
            self.captures_live = self.config.episode_capture == "auto"
            self._warn(
                "replay",
                "The environment did not repeat an episode from its seed and actions, so that GIF "
                "lacks the screens. --episode_capture=live captures episodes as they run.",
            )
        return captured or CapturedFrames()

    def _explain(
        self,
        spec: EnvironmentSpec,
        trace: EpisodeTrace,
        weights: Weights,
        captured: CapturedFrames,
        has_maps: bool,
    ) -> list[AgentEpisode]:
        axes = PlaneAxes.of_run(self._folder, self.config.heatmap_dimensions)
        if (sizes := spec.actions.choice_sizes) not in self._inspectors:
            self._inspectors[sizes] = Inspector(self._make_network(spec))
        critic, ranges = self._inspectors[sizes].load(weights), self.input_ranges.ranges
        agents, of_policy = split_by_agent(spec, trace, captured), functools.cache(critic.of_policy)
        for index, each in enumerate(agents[:MAX_EXPLAINED]):
            own_ranges = spec.lineup.own_heads(each.policy, ranges)
            shown = each.captured.frames if has_maps else [], PlaneAxes() if each.policy else axes
            explanation = explain(each.spec, each.trace, of_policy(each.policy), own_ranges, *shown)
            agents[index] = each._replace(explanation=explanation)
        return agents

    def _call(self, method: str, *arguments: Any) -> Any:
        if self._supervisor.is_stopping:
            raise Interrupted
        try:
            self._renderer.send(method, *arguments)
            if method != "capture":  # Only that runs the environment's code.
                return self._renderer.receive("The drawing process")
            return self._supervisor.wait_for_result(
                self._renderer, "The renderer", is_starting=True
            )
        except (ChildDied, EnvironmentHung):
            with self._changed:
                if not self._is_abandoned:
                    self._renderer.close()
                    self._renderer = self._start_renderer()
            raise

    def _start_renderer(self) -> ChildProcess:
        return ChildProcess(self._make_renderer, self._folder, self.config, silent=True)

    def _warn(self, topic: str, message: str) -> None:
        if not self._is_abandoned:
            self._warnings.warn(topic, message)
