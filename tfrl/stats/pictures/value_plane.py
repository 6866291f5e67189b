"""A heatmap of the critic's value over two observation dimensions, with the others held fixed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from optree import tree_leaves

from tfrl.experience.batch import concatenate
from tfrl.runs.folder import RunFolder
from tfrl.spaces.names import HeadNames
from tfrl.spaces.observations import ACHIEVED, Observation, ObservationHead, ObservationSpec
from tfrl.stats.pictures.heatmaps import Axis, FrameInputs, Heatmap, ScalarField
from tfrl.system.errors import UserError
from tfrl.system.files import last_json_line

_RESOLUTION = 20
_CHUNK_BYTES = 4 << 20
_MAX_CATEGORIES = 1024
_MAX_DIMENSIONS_TRIED = 512


class PlaneAxes(NamedTuple):
    """The observation dimensions for a plane's axes. Without any, it takes the most influential."""

    dimensions: tuple[int, ...] = ()
    are_chosen: bool = False
    """Whether the user asked for them, so that the plane replaces other kinds of heatmap."""

    @classmethod
    def of_run(cls, folder: RunFolder, chosen: tuple[int, ...]) -> "PlaneAxes":
        """Those of --heatmap_dimensions, or else of the checkpoints' maps, so that all agree."""
        earlier = last_json_line(folder.value_maps).get("dimensions", ())
        return cls(chosen or tuple(earlier), bool(chosen))


class _Dimension(NamedTuple):
    """One entry of the observation, as an axis of the heatmap."""

    head: ObservationHead
    entry: int
    names: HeadNames
    visited: np.ndarray
    """[L]: its value at each step of the episode."""
    points: np.ndarray
    """The evenly spaced centres of the grid's cells."""
    copies: tuple["_Dimension", ...] = ()
    """Entries that hold the same number, and so must move with it."""

    @property
    def axis(self) -> Axis:
        half = (self.points[1] - self.points[0]) / 2 if len(self.points) > 1 else 0.5
        options = self.names.options[self.entry] if self.names.options else ()
        ends = self.points[0] - half, self.points[-1] + half
        categories = options if len(options) == len(self.points) else ()
        return Axis(self.names.entry(self.entry), *ends, categories)

    @property
    def positions(self) -> np.ndarray:
        return (self.visited - self.axis.low) / (self.axis.high - self.axis.low)

    def set(self, views: FrameInputs, values: np.ndarray) -> None:
        """Sets this entry to values [N], in all stacked frames so that it does not imply motion."""
        frames = self.head.frames(views.observation[self.head.name])[..., self.entry]
        drift = frames - frames[:, -1:] if self.head.dtype.kind == "f" else 0
        frames[:] = values[:, None] + drift
        for copy in self.copies:
            copy.set(views, values)


def check_dimensions(spec: ObservationSpec, chosen: tuple[int, ...]) -> None:
    count = len(_entries(spec))
    if chosen and max(chosen) >= count:
        raise UserError(
            f"--heatmap_dimensions counts from 0, and the observation has {count} dimensions."
        )


def plane_heatmap(
    spec: ObservationSpec,
    episode: Observation,
    frame_steps: list[int],
    views: FrameInputs,
    critic: ScalarField,
    chosen: tuple[int, ...],
) -> Heatmap:
    """The value over the `chosen` dimensions, or else over the two that affect it most.

    episode: all L observations. views: those at `frame_steps`.
    """
    entries = _entries(spec)
    if len(entries) == 1 and entries[0][0].kind == "category":
        states = _dimension(spec, *entries[0], episode, _MAX_CATEGORIES)
        return _category_heatmap(states, frame_steps, views, critic)
    candidates = [entries[i] for i in chosen] or entries[:_MAX_DIMENSIONS_TRIED]
    dimensions = [_dimension(spec, *each, episode, _RESOLUTION) for each in candidates]
    if ACHIEVED in episode:
        every = [
            _dimension(spec, *each, episode, _RESOLUTION)
            for each in entries[:_MAX_DIMENSIONS_TRIED]
        ]
        dimensions = _with_copies(dimensions, every, may_drop=not chosen)
    if len(dimensions) > 2:
        dimensions = _most_influential(dimensions, views, critic)
    across, up = dimensions[0], dimensions[1] if len(dimensions) > 1 else None
    mesh = np.meshgrid(across.points, up.points[::-1] if up else [0])
    values = _sweep(views, critic, list(zip(dimensions, map(np.ravel, mesh), strict=False)))
    heights = 1 - up.positions if up else np.full_like(across.positions, 0.5)
    visits = np.stack([across.positions, heights], axis=1)
    grids = values.reshape(-1, *mesh[0].shape)
    axes = across.axis, up.axis if up else None
    numbers = tuple(entries.index((each.head, each.entry)) for each in dimensions)
    return Heatmap("Value and visits", grids, visits[frame_steps], visits, axes, dimensions=numbers)


def _category_heatmap(
    states: _Dimension, frame_steps: list[int], views: FrameInputs, critic: ScalarField
) -> Heatmap:
    """The value of each state of a Discrete observation, laid out in rows like a grid world."""
    count = len(states.points)
    columns = math.ceil(math.sqrt(count))
    rows = -(-count // columns)
    grids = np.full((len(frame_steps), rows * columns), np.nan, np.float32)
    grids[:, :count] = _sweep(views, critic, [(states, states.points)])
    row, column = np.divmod(np.minimum(states.positions * count, count - 1).astype(int), columns)
    visits = np.stack([(column + 0.5) / columns, (row + 0.5) / rows], axis=1)
    name, _, _, labels = states.axis
    title = f"Value of each {'state' if name == 'observation' else name}, and visits"
    labels = labels or tuple(map(str, states.points.astype(int).tolist()))
    squares = grids.reshape(-1, rows, columns)
    return Heatmap(title, squares, visits[frame_steps], visits, labels=labels)


def _sweep(
    views: FrameInputs, critic: ScalarField, settings: list[tuple[_Dimension, np.ndarray]]
) -> np.ndarray:
    """Each of F frames' values under N settings of the dimensions: [F, N]."""
    count, frames = len(settings[0][1]), len(views.state)
    values = []
    for rows in _chunks(frames * count, _bytes_per_frame(views)):
        varied = views.take(rows // count)
        for dimension, points in settings:
            dimension.set(varied, points[rows % count])
        values.append(critic.values(*varied))
    return np.concatenate(values).reshape(frames, count)


def _chunks(count: int, bytes_each: int) -> Iterator[np.ndarray]:
    """The indices up to `count`, in groups that are small enough to hold in memory."""
    size = max(1, _CHUNK_BYTES // bytes_each)
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))


def _bytes_per_frame(views: FrameInputs) -> int:
    return sum(values[0].nbytes for values in tree_leaves(views))


def _with_copies(
    dimensions: list[_Dimension], every: list[_Dimension], may_drop: bool
) -> list[_Dimension]:
    """Ties achieved-goal entries to the observation entries they repeat, to keep states valid."""
    kept = []
    for each in dimensions:
        is_goal = each.head.name == ACHIEVED
        others = (other for other in every if (other.head.name == ACHIEVED) != is_goal)
        copies = tuple(other for other in others if np.array_equal(other.visited, each.visited))
        copies = copies if np.ptp(each.visited) else ()
        if not (copies and is_goal and may_drop):
            kept.append(each._replace(copies=copies))
    return kept


def _most_influential(
    dimensions: list[_Dimension], views: FrameInputs, critic: ScalarField
) -> list[_Dimension]:
    frames = np.linspace(0, len(views.state) - 1, 6).astype(int)

    def trial(dimension: _Dimension) -> FrameInputs:
        varied = views.take(frames.repeat(3))
        ends_and_middle = dimension.points[[0, len(dimension.points) // 2, -1]]
        dimension.set(varied, np.tile(ends_and_middle, len(frames)))
        return varied

    parts = [
        critic.values(*concatenate([trial(dimensions[index]) for index in chunk], axis=0))
        for chunk in _chunks(len(dimensions), 3 * len(frames) * _bytes_per_frame(views))
    ]
    values = np.concatenate(parts).reshape(len(dimensions), -1, 3)
    moves = np.array([np.ptp(dimension.visited) > 0 for dimension in dimensions])
    ranked = np.lexsort((np.ptp(values, axis=2).mean(1), moves))
    return [dimensions[index] for index in sorted(ranked[-2:])]


def _entries(spec: ObservationSpec) -> list[tuple[ObservationHead, int]]:
    return [(head, entry) for head in spec.arrays for entry in range(math.prod(head.frame_shape))]


def _dimension(
    spec: ObservationSpec, head: ObservationHead, entry: int, episode: Observation, max_points: int
) -> _Dimension:
    visited = head.frames(episode[head.name])[:, -1, entry].astype(np.float64)
    low, high = float(head.low.flat[entry]), float(head.high.flat[entry])
    names = spec.names[head.name]
    if head.dtype.kind != "f" and high - low < max_points:
        return _Dimension(head, entry, names, visited, np.arange(low, high + 1))
    # The critic is unreliable far from the visited states.
    margin = np.ptp(visited) / 10 or 1.0
    low = min(max(low, visited.min() - margin), visited.min())
    high = max(min(high, visited.max() + margin), visited.max(), low + 1e-6)
    return _Dimension(head, entry, names, visited, np.linspace(low, high, max_points))
