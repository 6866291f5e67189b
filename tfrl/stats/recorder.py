"""The episode recorder: a bounded queue, a thread that asks the critic, and the drawing process.

Whatever fails here costs pictures and one warning, never the run.
"""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl.config.schema import RecordingConfig
from tfrl.environment.context import CONTEXT
from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.filming import Footage, Frame, frame_stride, rendering_failed
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import Supervision
from tfrl.errors import EnvironmentFailure, EnvironmentHung, Interrupted, last_line
from tfrl.experience.arrays import concatenate, map_arrays
from tfrl.notices import OnceEach
from tfrl.processes import ChildDied, ChildProcess
from tfrl.stats import heatmaps
from tfrl.stats.episode_folders import EPISODES_FOLDER
from tfrl.stats.heatmaps import Critic, Gauge, Heatmap, Views
from tfrl.stats.value_plane import plane_heatmap
from tfrl.watchdog import TICK

MOST_WAITING = 4


def _open_studio(run_folder: Path, config: RecordingConfig) -> Any:
    from tfrl.stats.studio import Studio  # Only the child pays for matplotlib.

    return Studio(run_folder, config)


class EpisodeRecorder:
    def __init__(
        self, run_folder: Path, config: RecordingConfig, films_live: bool, supervision: Supervision
    ) -> None:
        self.config = config
        self._supervision = supervision
        self.films_live = films_live
        """Turns true if an episode fails to replay."""
        self.latest: Path | None = None
        """The newest GIF, or its folder if it has none."""
        self._run_folder = run_folder
        self._draws = config.save_episode_gif or config.save_episode_screen
        self._renders = self._draws
        self._warnings = OnceEach()
        self._jobs: collections.OrderedDict[object, Callable[[], None]] = collections.OrderedDict()
        self._changed = threading.Condition()
        self._is_closing = self._is_abandoned = False
        self._studio = self._start_studio()
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    def show(
        self,
        spec: EnvironmentSpec,
        trace: EpisodeTrace,
        critic: Callable[[], Critic],
        replaces: str | None = None,
    ) -> None:
        """Waits while the queue is full, unless the episode replaces a waiting one of its kind."""
        self._submit(replaces, functools.partial(self._record, spec, trace, critic))

    def draw_curve(self, title: str) -> None:
        self._submit("curve", lambda: self._call("draw_curve", title))

    def refresh_report(self) -> None:
        self._submit("report", lambda: self._call("write_report"))
        with self._changed:
            if "report" in self._jobs:  # It is quick, and would grow stale behind GIFs.
                self._jobs.move_to_end("report", last=False)

    def close(self, finish: bool = True) -> None:
        """Waits for the pictures if they are to be finished, unless the user interrupts."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        while finish and self._thread.is_alive() and not self._supervision.interrupt.is_set():
            self._thread.join(TICK)
        if self._thread.is_alive():
            with self._changed:
                self._is_abandoned = True
                self._jobs.clear()
                self._studio.kill()
            self._thread.join()
        self._studio.close()

    def _submit(self, kind: str | None, job: Callable[[], None]) -> None:
        with self._changed:
            while kind is None and len(self._jobs) >= MOST_WAITING:
                if self._supervision.is_stopping:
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
        footage = trace.footage or self._film(spec, trace)
        if footage.problem and self._draws:
            self._warn("screens", footage.problem)
        footage.frames = [frame for frame in footage.frames if frame.step <= len(trace)]
        if not footage.frames:
            stride = frame_stride(len(trace), self.config.max_gif_frames)
            footage.frames = [Frame(step) for step in (*range(0, len(trace), stride), len(trace))]
        maps = self._heatmaps(spec, trace, footage.frames, critic()) if self._draws else []
        footage.frames = [frame._replace(cells=None) for frame in footage.frames]
        kept = {name: each for name, each in trace.steps.observation.items() if name == CONTEXT}
        slim = dataclasses.replace(
            trace, steps=trace.steps._replace(observation=kept), footage=None
        )
        name, problem, removed = self._call("write", spec, slim, footage, maps)
        folder = self._run_folder / EPISODES_FOLDER / name
        self.latest = next(
            (each for each in (folder / "episode.gif", folder) if each.exists()), self.latest
        )
        if problem:
            self._warn("drawing", f"A picture could not be made: {problem}")
        if removed:
            self._warn("budget", "episodes/ is at --episode_disk_budget, so the lowest rewards go.")

    def _film(self, spec: EnvironmentSpec, trace: EpisodeTrace) -> Footage:
        try:
            footage = self._call("film", spec, trace, self._renders)
        except EnvironmentFailure as error:
            if not self._renders:
                return Footage(problem=f"An episode could not be replayed: {last_line(error)}")
            self._renders = False
            self._warn("screens", rendering_failed(last_line(error)))
            return self._film(spec, trace)
        if footage is None:
            self.films_live = self.config.episode_capture == "auto"
            self._warn(
                "replay",
                "The environment did not repeat an episode from its seed and actions, so that GIF "
                "lacks the screens. --episode_capture=live films episodes as they run.",
            )
        return footage or Footage()

    def _heatmaps(
        self, spec: EnvironmentSpec, trace: EpisodeTrace, frames: list[Frame], critic: Critic
    ) -> list[Heatmap]:
        chosen = self.config.heatmap_dimensions
        own = None if chosen else heatmaps.own_heatmap(frames)
        if own and critic.novelty is None and not critic.has_control_maps:
            return [own]
        last = trace.final_observation or trace.observation_at(len(trace) - 1)
        episode = concatenate(
            [trace.steps.observation, map_arrays(lambda x: x[None], last)], axis=0
        )
        steps = [frame.step for frame in frames]
        views = map_arrays(lambda values: values[steps], Views(episode, critic.states(episode)))

        def heatmap_of(gauge: Gauge, dimensions: tuple[int, ...]) -> Heatmap:
            if not dimensions and (of_map := heatmaps.map_heatmap(frames, views, gauge)):
                return of_map
            if not dimensions and (image := spec.observations.largest_image):
                return heatmaps.saliency_heatmap(image, views, gauge)
            return plane_heatmap(spec.observations, episode, steps, views, gauge, dimensions)

        maps = [own or heatmap_of(critic, chosen)]
        if critic.novelty:
            maps.append(heatmaps.as_novelty(heatmap_of(critic.novelty, maps[0].dimensions)))
        if critic.has_control_maps:
            maps.append(Heatmap("Pixel control", critic.control_maps(*views), colours="magma"))
        return maps

    def _call(self, method: str, *arguments: Any) -> Any:
        if self._supervision.is_stopping:
            raise Interrupted
        try:
            self._studio.send(method, *arguments)
            if method != "film":  # Only that runs the environment's code.
                return self._studio.receive("The drawing process")
            return self._supervision.answer_of(self._studio, "The renderer", is_starting=True)
        except (ChildDied, EnvironmentHung):
            with self._changed:
                if not self._is_abandoned:
                    self._studio.close()
                    self._studio = self._start_studio()
            raise

    def _start_studio(self) -> ChildProcess:
        return ChildProcess(_open_studio, self._run_folder, self.config, silent=True)

    def _warn(self, topic: str, message: str) -> None:
        if not self._is_abandoned:
            self._warnings.warn(topic, message)
