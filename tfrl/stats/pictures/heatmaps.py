"""Chooses and computes an episode's heatmaps: one grid of numbers for each frame."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from optree import tree_map

from tfrl.environment.episodes import Steps
from tfrl.environment.screens.frame_capture import Frame, MapCells
from tfrl.experience.batch import concatenate
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.observations import Observation, ObservationHead
from tfrl.stats.episode_log import option_ratings
from tfrl.stats.input_ranges import Range

_SALIENCY = "Input saliency"


class ScalarField(Protocol):
    """A scalar function, such as the value, of observations [N, ...] and RNN states [N, S]."""

    def values(self, observation: Observation, state: np.ndarray) -> np.ndarray:
        """The function's values, [N]."""

    def saliency(self, head: str, observation: Observation, state: np.ndarray) -> np.ndarray:
        """How much each input of the named head affects the function: [N, ...] like that head."""


class FrameInputs(NamedTuple):
    """The agent's observation [F, ...] and recurrent state [F, S] at each of F frames."""

    observation: Observation
    state: np.ndarray
    """[N, ...]: what a sweep holds fixed. The recurrent state, then any mask that Q-values need."""

    def take(self, frames: ArrayLike) -> "FrameInputs":
        """A writable copy, with a row for each of these frames."""
        return tree_map(lambda values: values.take(frames, 0), self)


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    categories: tuple[str, ...] = ()
    """The name of each cell along it, if its values have names."""


@dataclass
class Heatmap:
    """A grid of values for each of an episode's F frames, and what to draw over it."""

    title: str
    grids: np.ndarray
    """[F, rows, columns], top row first; NaN where there is nothing."""
    markers: np.ndarray | None = None
    """[F, 2]: the agent's position, as fractions of the width and height from the top left."""
    visits: np.ndarray | None = None
    """[L, 2]: the same for every step of the episode."""
    axes: tuple[Axis, Axis | None] | None = None
    colours: str = "viridis"
    backdrops: np.ndarray | None = None
    """[F, rows, columns] in 0..1: a grey image that shows through the colours."""
    dimensions: tuple[int, ...] = ()
    """The observation dimensions on the axes, numbered as in --heatmap_dimensions."""
    is_logarithmic: bool = False
    labels: tuple[str, ...] = ()
    """The name of each cell, row by row."""


def as_novelty(heatmap: Heatmap, is_episodic: bool) -> Heatmap:
    """Relabels a heatmap of the intrinsic reward. RND's spans decades, and an episodic one is 0
    wherever the agent has been.
    """
    if heatmap.title == _SALIENCY:
        return replace(heatmap, title="What looks new")
    title = heatmap.title.replace("Value", "Novelty bonus" if is_episodic else "Novelty")
    return replace(heatmap, title=title, colours="cividis", is_logarithmic=not is_episodic)


def environment_heatmap(frames: list[Frame]) -> Heatmap | None:
    """The heatmap that the environment supplies, if every frame has one of the same shape."""
    grids = [frame.heatmap for frame in frames if frame.heatmap is not None]
    if len(grids) < len(frames) or len({grid.shape for grid in grids}) != 1:
        return None
    return Heatmap("Heatmap", np.stack(grids))


def entity_heatmap(actions: ActionSpec, steps: Steps, frames: list[Frame]) -> Heatmap:
    """How the first pointer rated each entity, laid out in rows, with a marker on its choice."""
    head = actions.named_pointers[0].action
    times = np.minimum([frame.step for frame in frames], len(steps.policy) - 1)
    ratings = option_ratings(actions, head, steps.policy[times])
    count = int(np.isfinite(ratings).any(0).nonzero()[0].max(initial=0)) + 1
    columns = math.ceil(math.sqrt(count))
    rows = -(-count // columns)
    grids = np.full((len(frames), rows * columns), np.nan, np.float32)
    grids[:, :count] = ratings[:, :count]
    row, column = np.divmod(steps.action.choices[times, head.columns.start], columns)
    markers = np.stack([(column + 0.5) / columns, (row + 0.5) / rows], axis=1)
    title = f"{'Q-value' if actions.has_q_values else 'Probability'} of each entity"
    labels = tuple(map(str, range(count)))
    return Heatmap(title, grids.reshape(-1, rows, columns), markers, labels=labels)


def map_heatmap(frames: list[Frame], views: FrameInputs, critic: ScalarField) -> Heatmap | None:
    """The value of each cell of the environment's map, if every frame has a map."""
    maps: list[MapCells] = [frame.cells for frame in frames if frame.cells is not None]
    if len(maps) < len(frames):
        return None
    shape = np.max([each.shape for each in maps], axis=0)
    counts = [len(each.positions) for each in maps]
    everywhere = concatenate([each.observations for each in maps], axis=0)
    for name in views.observation.keys() - everywhere.keys():  # A context, or a critic's state.
        everywhere[name] = views.observation[name].repeat(counts, 0)
    values = critic.values(everywhere, views.state.repeat(counts, 0))
    grids = np.full((len(maps), *shape), np.nan, np.float32)
    markers = np.full((len(maps), 2), np.nan)
    for frame, cell_values in enumerate(np.split(values, np.cumsum(counts)[:-1])):
        cells = maps[frame]
        places, of_view = np.unique(cells.positions, axis=0, return_inverse=True)
        grids[frame][tuple(places.T)] = np.bincount(of_view, cell_values) / np.bincount(of_view)
        if cells.agent_position:
            markers[frame] = (np.add(cells.agent_position, 0.5) / shape)[::-1]
            continue
        is_here = np.ones(counts[frame], bool)
        for name, there in cells.observations.items():
            is_here &= (there == views.observation[name][frame]).reshape(counts[frame], -1).all(1)
        if is_here.sum() == 1:
            markers[frame] = ((cells.positions[is_here][0] + 0.5) / shape)[::-1]
    return Heatmap("Value of each cell", grids, markers)


def saliency_heatmap(
    head: ObservationHead, views: FrameInputs, critic: ScalarField, usual: Range
) -> Heatmap:
    """How much each pixel of an image observation affects the network's outputs."""

    def as_images(values: np.ndarray) -> np.ndarray:
        return head.channels_last(values).mean(-1, np.float32)

    # A gradient says what would matter if it changed. Weighting it by how far each input is from
    # its usual value brings out the things that do change, such as a ball, and nothing constant.
    seen = views.observation[head.name].astype(np.float32)
    change = np.abs(head.frames(seen) - np.float32(usual.mean)) + 0.02 * (usual.high - usual.low)
    grids = as_images(critic.saliency(head.name, *views) * change.reshape(seen.shape))
    is_picture = min(grids.shape[1:]) > 20
    if is_picture:  # Gradients of single pixels are speckled.
        for axis in (1, 2, 1, 2):
            padded = np.pad(grids, [(int(each == axis),) * 2 for each in range(3)], "edge")
            grids = np.lib.stride_tricks.sliding_window_view(padded, 3, axis).mean(-1)
    grids /= np.maximum(grids.max((1, 2), keepdims=True), 1e-30)
    backdrops = (as_images(seen) - seen.min()) / (np.ptp(seen) or 1) if is_picture else None
    return Heatmap(_SALIENCY, grids, colours="inferno", backdrops=backdrops)
