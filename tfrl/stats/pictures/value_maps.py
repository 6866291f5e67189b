"""A value heatmap for each checkpoint, always of the same states, so that they can be compared."""

import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from optree import tree_map

from tfrl.environment.frame_capture import Frame, FrameCapture
from tfrl.environment.probe import play_randomly
from tfrl.environment.runner import EnvRunner
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import Observation, stack_observations
from tfrl.stats.pictures import heatmaps
from tfrl.stats.pictures.heatmaps import Critic, FrameInputs, Heatmap
from tfrl.stats.pictures.value_plane import plane_heatmap
from tfrl.storage.layout import VALUE_MAPS_FILE
from tfrl.system.files import append_text, drop_last_rows, json_line, last_json_line

_PROBE_STEPS = 50
_LONGEST_SIDE = 48


class ProbeEpisode(NamedTuple):
    """A seeded episode of random play, whose states every checkpoint's heatmap shows."""

    observations: Observation
    """[L, ...]"""
    masks: np.ndarray
    """[L, logits], or zero-width where values do not depend on them."""
    first_frame: Frame


def play_probe_episode(spec: EnvironmentSpec) -> ProbeEpisode:
    with closing(EnvRunner(spec, spec.config.env_type)) as runner:
        seen, masks = [], []
        for result in play_randomly(runner, 0, _PROBE_STEPS):
            seen.append(runner.observation)
            masks.append(runner.mask[: spec.value_mask_size])
            if result is None:
                first = Frame(0, cells=FrameCapture(runner.env, spec, 2).cells())
    return ProbeEpisode(stack_observations(seen), np.array(masks), first)


class ValueMaps:
    """Appends each checkpoint's heatmap to value_maps.jsonl."""

    def __init__(
        self,
        folder: Path,
        spec: EnvironmentSpec,
        probe_episode: ProbeEpisode,
        chosen: tuple[int, ...],
    ) -> None:
        """chosen: --heatmap_dimensions."""
        self._path = folder / VALUE_MAPS_FILE
        self._spec, self._probe_episode, self._chosen = spec, probe_episode, chosen

    def add(self, global_step: int, critic: Critic) -> None:
        # The first checkpoint fixes the dimensions, even across a resume.
        before = last_json_line(self._path)
        heatmap = self._heatmap(critic, tuple(before.get("dimensions", self._chosen)))
        grid = _downsample(heatmap.grids[-1])
        row = {
            "global_step": global_step,
            "title": re.sub(",? and visits", "", heatmap.title),
            "dimensions": heatmap.dimensions,
            "axes": heatmap.axes,
            "grid": [[float(f"{value:.4g}") for value in line] for line in grid.tolist()],
        }
        # A step that is saved twice may have other weights the second time.
        drop_last_rows(self._path, lambda each: each.get("global_step") != global_step)
        append_text(self._path, json_line(row))

    def _heatmap(self, critic: Critic, dimensions: tuple[int, ...]) -> Heatmap:
        episode, masks, frame = self._probe_episode
        views = FrameInputs.of(critic, episode, masks)
        start = views.repeated(0, 1)
        if not dimensions and (cell_heatmap := heatmaps.map_heatmap([frame], start, critic)):
            return cell_heatmap
        if not dimensions and (image := self._spec.observations.largest_image):
            sample = tree_map(lambda values: values[::-10][::-1], views)
            return heatmaps.saliency_heatmap(image, sample, critic)
        return plane_heatmap(
            self._spec.observations, self._with_bounds(), [0], start, critic, dimensions
        )

    def _with_bounds(self) -> Observation:
        """The probe's observations plus the space's bounds, since random play covers little."""
        widened = {}
        for head in self._spec.observations.heads:
            seen = self._probe_episode.observations[head.name]
            reach = 1000 * (np.abs(seen).max(0).astype(float) + 1)  # A wider bound is ignored.
            ends = [np.where(np.abs(end) <= reach, end, seen[0]) for end in (head.low, head.high)]
            widened[head.name] = np.concatenate([seen, np.array(ends, head.dtype)])
        if CONTEXT in (visited := self._probe_episode.observations):
            widened[CONTEXT] = np.concatenate([visited[CONTEXT], visited[CONTEXT][[0, 0]]])
        return widened


def _downsample(grid: np.ndarray) -> np.ndarray:
    """Downsamples a grid by averaging square blocks, ignoring NaN cells."""
    side = -(-max(grid.shape) // _LONGEST_SIDE)
    padded = np.pad(grid, [(0, -size % side) for size in grid.shape], constant_values=np.nan)
    squares = padded.reshape(len(padded) // side, side, -1, side)
    return np.ma.masked_invalid(squares).mean(3).mean(1).filled(np.nan)
