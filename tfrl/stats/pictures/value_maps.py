"""A value heatmap for each checkpoint, always of the same states, so that they can be compared."""

import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from optree import tree_map

from tfrl.environment.probe import play_randomly
from tfrl.environment.screens.frame_capture import Frame, FrameCapture
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.parts import open_runner
from tfrl.spaces.observations import Observation, stack_observations
from tfrl.stats.input_ranges import Ranges, with_episode_for_unknown
from tfrl.stats.pictures import heatmaps
from tfrl.stats.pictures.heatmaps import Heatmap
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_plane import plane_heatmap
from tfrl.system.errors import UserError
from tfrl.system.files import append_bytes, drop_last_rows, json_line, last_json_line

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
    """The turns of the first policy's first agent to have one."""
    seen, masks, agent = [], [], None
    with closing(open_runner(spec, spec.config.env_type)) as runner:
        for result in play_randomly(runner, 0, _PROBE_STEPS * spec.turns_per_round):
            if result is None:
                first = Frame(0, cells=FrameCapture(runner.env, spec, 2).cells())
            if agent is None and not spec.lineup.policy_of[runner.agent]:
                agent = runner.agent
            if runner.agent == agent:
                turn = runner.agent_turn()
                seen.append(spec.own_observation(0, runner.observation))
                masks.append(turn.mask[: turn.spec.value_mask_size])
    if not seen:
        raise UserError("The first policy had no turn.")
    return ProbeEpisode(stack_observations(seen), np.array(masks), first)


class ValueMaps:
    """Appends each checkpoint's heatmap to value_maps.jsonl."""

    def __init__(
        self,
        path: Path,
        spec: EnvironmentSpec,
        probe_episode: ProbeEpisode,
        chosen: tuple[int, ...],
    ) -> None:
        """chosen: --heatmap_dimensions."""
        self._path, self._probe_episode, self._chosen = path, probe_episode, chosen
        self._lineup, self._spec = spec.lineup, spec.of_policy(0)

    def add(self, global_step: int, critic: Inspector, ranges: Ranges) -> None:
        critic, ranges = critic.of_policy(0), self._lineup.own_heads(0, ranges)
        # The first checkpoint fixes the dimensions, even across a resume.
        before = last_json_line(self._path)
        heatmap = self._heatmap(critic, ranges, tuple(before.get("dimensions", self._chosen)))
        grid = _downsample(heatmap.grids[-1])
        row = {
            "global_step": global_step,
            "title": re.sub(",? and visits", "", heatmap.title),
            "dimensions": heatmap.dimensions,
            "axes": heatmap.axes,
            "labels": heatmap.labels,
            "grid": [[float(f"{value:.4g}") for value in line] for line in grid.tolist()],
        }
        # A step that is saved twice may have other weights the second time.
        drop_last_rows(self._path, lambda each: each.get("global_step") != global_step)
        append_bytes(self._path, json_line(row).encode())

    def _heatmap(self, critic: Inspector, ranges: Ranges, dimensions: tuple[int, ...]) -> Heatmap:
        episode, masks, frame = self._probe_episode
        ranges = with_episode_for_unknown(ranges, self._spec.observations, episode)
        views = critic.inputs_along(episode, masks)
        start = views.take([0])
        if not dimensions and (cell_heatmap := heatmaps.map_heatmap([frame], start, critic)):
            return cell_heatmap
        if not dimensions and (image := self._spec.observations.largest_image):
            sample = tree_map(lambda values: values[::-10][::-1], views)
            return heatmaps.saliency_heatmap(image, sample, critic, ranges[image.name])
        return plane_heatmap(
            self._spec.observations, self._usual_ends(ranges), [0], start, critic, dimensions
        )

    def _usual_ends(self, ranges: Ranges) -> Observation:
        """Two observations, between which nearly all of training's lie."""
        ends = {}
        for head in self._spec.observations.arrays:
            values = np.array([ranges[head.name].around_mean(each) for each in (-3, 3)])
            values = values if head.dtype.kind == "f" else values.round()
            frames = values[:, None].repeat(self._spec.observations.frame_stack, 1)
            ends[head.name] = frames.reshape(2, *head.shape).astype(head.dtype)
        return ends


def _downsample(grid: np.ndarray) -> np.ndarray:
    """Downsamples a grid by averaging square blocks, ignoring NaN cells."""
    side = -(-max(grid.shape) // _LONGEST_SIDE)
    padded = np.pad(grid, [(0, -size % side) for size in grid.shape], constant_values=np.nan)
    squares = padded.reshape(len(padded) // side, side, -1, side)
    return np.ma.masked_invalid(squares).mean(3).mean(1).filled(np.nan)
