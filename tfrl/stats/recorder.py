"""Records episodes in the background: a queue, a thread for heatmaps, and a drawing process.

A failure here loses pictures and warns once, but never stops the run.
"""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from optree import tree_map

from tfrl.config.outputs import RecordingConfig
from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.frame_capture import CapturedFrames, Frame, frame_stride, rendering_failed
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.batch import concatenate
from tfrl.networks.network import Network
from tfrl.networks.variables import Weights
from tfrl.spaces.actions import MASKED_LOGIT
from tfrl.spaces.context import CONTEXT
from tfrl.stats.episode_selector import EpisodeSelector
from tfrl.stats.pictures import heatmaps
from tfrl.stats.pictures.heatmaps import Critic, FrameInputs, Heatmap, ScalarField
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_plane import plane_heatmap
from tfrl.storage.episode_folders import EPISODES_FOLDER
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, Interrupted, last_line
from tfrl.system.messages import WarnOnce
from tfrl.system.processes import ChildDied, ChildProcess
from tfrl.system.watchdog import TICK

MAX_QUEUED = 4


RendererFactory = Callable[[Path, RecordingConfig], Any]
"""Makes the object that the drawing process hosts."""


class EpisodeRecorder:
    """Queues episodes, the learning curve and the report for the drawing process."""

    def __init__(
        self,
        run_folder: Path,
        config: RecordingConfig,
        captures_live: bool,
        supervisor: Supervisor,
        make_renderer: RendererFactory,
        make_network: Callable[[], Network],
    ) -> None:
        self.on_file: Callable[[Path], None] = lambda _: None
        """Called with each finished picture, on the recorder's thread."""
        self._make_renderer = make_renderer
        self._inspector = functools.cache(lambda: Inspector(make_network()))
        self.config = config
        self._supervisor = supervisor
        self.captures_live = captures_live
        """Whether frames are captured during play. It turns true if a replay fails."""
        self.latest: Path | None = None
        """The newest GIF, or its folder if it has none."""
        self._run_folder = run_folder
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
        weights: Callable[[], Weights],
        label: dict[str, str] | None = None,
    ) -> EpisodeSelector:
        """A selector that feeds this recorder. `weights` returns the weights for the heatmaps.

        label: fields for the summaries of episodes that were picked already, so that all are shown.
        """

        def show(trace: EpisodeTrace, replaces: str | None) -> None:
            chosen, trace.summary = weights(), trace.summary | (label or {})
            self.show(spec, trace, lambda: self._inspector().load(chosen), replaces)

        config = dataclasses.replace(self.config, show_episodes="all") if label else self.config
        return EpisodeSelector(config, self.captures_live, source, show)

    def show(
        self,
        spec: EnvironmentSpec,
        trace: EpisodeTrace,
        critic: Callable[[], Critic],
        replaces: str | None = None,
    ) -> None:
        """Queues an episode. It blocks on a full queue, unless it `replaces` one of its kind."""
        self._submit(replaces, functools.partial(self._record, spec, trace, critic))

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

    def _submit(self, kind: str | None, job: Callable[[], None]) -> None:
        with self._changed:
            while kind is None and len(self._jobs) >= MAX_QUEUED:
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
        self, spec: EnvironmentSpec, trace: EpisodeTrace, critic: Callable[[], Critic]
    ) -> None:
        captured = trace.captured or self._capture(spec, trace)
        if captured.problem and self._draws:
            self._warn("screens", captured.problem)
        captured.frames = [frame for frame in captured.frames if frame.step <= len(trace)]
        if not captured.frames:
            stride = frame_stride(len(trace), self.config.max_gif_frames)
            captured.frames = [Frame(step) for step in (*range(0, len(trace), stride), len(trace))]
        maps = self._heatmaps(spec, trace, captured.frames, critic()) if self._draws else []
        captured.frames = [frame._replace(cells=None) for frame in captured.frames]
        kept = {name: each for name, each in trace.steps.observation.items() if name == CONTEXT}
        slim = dataclasses.replace(
            trace, steps=trace.steps._replace(observation=kept), captured=None
        )
        name, problem, removed = self._call("write", spec, slim, captured, maps)
        folder = self._run_folder / EPISODES_FOLDER / name
        self.latest = next(
            (each for each in (folder / "episode.gif", folder) if each.exists()), self.latest
        )
        self.on_file(folder / "episode.gif")
        if problem:
            self._warn("drawing", f"A picture could not be made: {problem}")
        if removed:
            self._warn("budget", "episodes/ is at --episode_disk_budget, so the worst are deleted.")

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

    def _heatmaps(
        self, spec: EnvironmentSpec, trace: EpisodeTrace, frames: list[Frame], critic: Critic
    ) -> list[Heatmap]:
        chosen = self.config.heatmap_dimensions
        supplied = None if chosen else heatmaps.environment_heatmap(frames)
        if supplied and not critic.has_intrinsic_reward and not critic.feature_map_titles:
            return [supplied]
        last = trace.final_observation or trace.observation_at(len(trace) - 1)
        episode = concatenate([trace.steps.observation, tree_map(lambda x: x[None], last)], axis=0)
        steps = [frame.step for frame in frames]
        masks = trace.steps.policy[:, : spec.value_mask_size] != MASKED_LOGIT
        inputs = FrameInputs.of(critic, episode, np.concatenate([masks, masks[-1:]]))
        views = tree_map(lambda values: values[steps], inputs)

        def heatmap_of(
            field: ScalarField, views: FrameInputs, dimensions: tuple[int, ...]
        ) -> Heatmap:
            if not dimensions and (cell_heatmap := heatmaps.map_heatmap(frames, views, field)):
                return cell_heatmap
            if not dimensions and (image := spec.observations.largest_image):
                return heatmaps.saliency_heatmap(image, views, field)
            return plane_heatmap(spec.observations, episode, steps, views, field, dimensions)

        maps = [supplied or heatmap_of(critic, views, chosen)]
        if critic.has_intrinsic_reward:
            by_step = views._replace(state=np.array(steps)[:, None])
            bonus = heatmap_of(critic.intrinsic_reward(episode), by_step, maps[0].dimensions)
            maps.append(heatmaps.as_novelty(bonus, spec.maps_visits))
        for title in critic.feature_map_titles:
            maps.append(Heatmap(title, critic.feature_maps(title, *views), colours="magma"))
        return maps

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
        return ChildProcess(self._make_renderer, self._run_folder, self.config, silent=True)

    def _warn(self, topic: str, message: str) -> None:
        if not self._is_abandoned:
            self._warnings.warn(topic, message)
