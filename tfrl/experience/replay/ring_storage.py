"""Where the replay store keeps trajectories: a ring of preallocated rows.

A trajectory takes consecutive rows: one for each decision, then its end rows, which hold only the
next observations. An id numbers a decision, and a place numbers a row before wrapping. Both grow.

Of a stack of frames, a row holds only the newest. The others are in the rows before it or, at a
trajectory's start, in `earlier_frames`.
"""

from collections.abc import Sequence

import numpy as np
from optree import tree_leaves, tree_map

from tfrl.experience.batch import Sequences, Trajectory
from tfrl.experience.composite import CompositeBatch, StoredSteps
from tfrl.experience.replay.priorities import search_in_order
from tfrl.spaces.actions import Action

ENTRY = np.dtype(
    [
        ("first_id", np.int64),
        ("start", np.int64),  # The first row's place. Modulo the store's rows, it is the row.
        ("episode", np.int64),
        ("priority", np.float64),  # The mean of its steps that can be drawn, or 0.
        ("length", np.int32),
        ("is_held_out", bool),
    ],
    align=True,
)
_MOVED_AT_ONCE = 1024


class TrajectoryIndex:
    """A growable array of `ENTRY` records, oldest first, so sorted by both id and place."""

    def __init__(self, entries: np.ndarray | None = None) -> None:
        self._reallocate(np.zeros(0, ENTRY) if entries is None else entries)

    @property
    def entries(self) -> np.ndarray:
        """A writable view of the entries."""
        return self._buffer[self._low : self._high]

    def append(self, *fields: float) -> None:
        if self._high == len(self._buffer):
            self._reallocate(self.entries)
        self._buffer[self._high] = fields
        self._high += 1

    def remove(self, index: int) -> None:
        self.entries[1 : index + 1] = self.entries[:index]
        self._low += 1

    def locate(self, values: np.ndarray, field: str = "first_id") -> tuple[np.ndarray, np.ndarray]:
        """Each id's entry, or -1 for none, and its offset there. field="start" looks up places."""
        entries = self.entries
        if not len(entries):
            return np.full(values.shape, -1), np.zeros_like(values)
        index = search_in_order(entries[field], values) - 1
        offset = values - entries[field].take(index)
        return np.where(offset < entries["length"].take(index), index, -1), offset

    def _reallocate(self, entries: np.ndarray) -> None:
        self._buffer = np.zeros(len(entries) * 9 // 8 + 16, ENTRY)
        self._buffer[: len(entries)] = entries
        self._low, self._high = 0, len(entries)


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates range(start, start + length) for each pair."""
    before = np.cumsum(lengths) - lengths
    return np.repeat(starts - before, lengths) + np.arange(lengths.sum())


def row_of(steps: StoredSteps, stacked: Sequence[str], axis: int = 0) -> StoredSteps:
    """The steps as rows hold them: with one frame for each stack, whose axis this is."""
    newest = {name: np.take(steps.observation[name], -1, axis) for name in stacked}
    return steps._replace(observation=steps.observation | newest)


class RingStorage:
    """Preallocated arrays of steps, with an index of the trajectories in them."""

    def __init__(
        self, blank: StoredSteps, size: int, end_rows: int, stacked: Sequence[str] = ()
    ) -> None:
        """stacked: the observation heads that are stacks of frames."""
        self.size, self.end_rows = size, end_rows
        self.steps: StoredSteps = tree_map(
            lambda x: np.zeros((size, *x.shape), x.dtype), row_of(blank, stacked)
        )
        self.stack_size = len(blank.observation[stacked[0]]) if stacked else 1
        self.earlier_frames: dict[str, dict[int, np.ndarray]] = {name: {} for name in stacked}
        """By head and by a trajectory's first id: its first stack, without the newest frame."""
        self.priority = np.zeros(size, np.float32)
        self.state_draw = np.zeros((size, int(blank.state.size > 0)), np.int64)
        """The store's draw count when each recurrent state was written."""
        self.trajectories = TrajectoryIndex()
        self.next_id = self.next_place = self.step_count = 0

    @property
    def used_rows(self) -> int:
        return self.step_count + self.end_rows * len(self.trajectories.entries)

    @property
    def arrays(self) -> list[np.ndarray]:
        return [*tree_leaves(self.steps), self.priority, self.state_draw]

    def has_room(self, length: int) -> bool:
        starts = self.trajectories.entries["start"]
        oldest = starts[0] if len(starts) else self.next_place
        return self.next_place + length + self.end_rows - oldest <= self.size

    def put(self, composite: CompositeBatch, is_held_out: bool, draw_count: int) -> np.ndarray:
        """Appends a trajectory with priorities of 0, and returns its steps' ids."""
        length = composite.length
        rows = (self.next_place + np.arange(length + self.end_rows)) % self.size
        own, steps = rows[:length], row_of(composite.steps, list(self.earlier_frames), axis=1)
        for stored, new in zip(tree_leaves(self.steps), tree_leaves(steps), strict=True):
            stored[own] = new
        for name, values in composite.beyond.items():
            is_stacked = name in self.earlier_frames
            self.steps.observation[name][rows[length:]] = values[:, -1] if is_stacked else values
        for name, earlier in self.earlier_frames.items():
            earlier[self.next_id] = composite.steps.observation[name][0, :-1].copy()
        self.priority[rows], self.state_draw[rows] = 0, draw_count
        self.trajectories.append(
            self.next_id, self.next_place, composite.episode, 0, length, is_held_out
        )
        self.next_id += length
        self.next_place += len(rows)
        self.step_count += length
        return np.arange(self.next_id - length, self.next_id)

    def remove(self, index: int) -> np.ndarray:
        """Removes a trajectory, and returns the rows that its decisions had."""
        rows = self.rows_of(self.trajectories.entries[index : index + 1])
        for earlier in self.earlier_frames.values():
            del earlier[int(self.trajectories.entries["first_id"][index])]
        self.trajectories.remove(index)
        self.step_count -= len(rows)
        return rows

    def close_gaps(self) -> None:
        """Moves the trajectories together, over the rows of those that were removed."""
        entries = self.trajectories.entries
        lengths = entries["length"] + self.end_rows
        places = spans(entries["start"], lengths)
        entries["start"] = places[0] + np.cumsum(lengths) - lengths
        self.next_place = int(places[0]) + len(places)
        for first in range(0, len(places), _MOVED_AT_ONCE):
            source = places[first : first + _MOVED_AT_ONCE] % self.size
            destination = (places[0] + first + np.arange(len(source))) % self.size
            for values in self.arrays:
                values[destination] = values[source]

    def rows_of(self, entries: np.ndarray) -> np.ndarray:
        return spans(entries["start"], entries["length"]) % self.size

    def find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Looks up ids [N]: which are stored, as bool [N], and the entries and rows of those."""
        index, offset = self.trajectories.locate(ids)
        is_held = index >= 0
        index = index[is_held]
        places = self.trajectories.entries["start"][index] + offset[is_held]
        return is_held, index, places % self.size

    def locate_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entry of each row that holds a decision, and its offset there."""
        oldest = self.trajectories.entries["start"][0]
        return self.trajectories.locate(oldest + (rows - oldest) % self.size, "start")

    def observations(self, head: str, entries: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """A head's observations [L, N, ...] at offsets [L, N] in N trajectories."""
        values = self.steps.observation[head]
        if head not in self.earlier_frames:
            return values.take((entries["start"] + offsets) % self.size, 0)
        frames = offsets[..., None] + np.arange(1 - self.stack_size, 1)
        stacks = values[(entries["start"][:, None] + frames) % self.size]
        for column in np.flatnonzero((frames < 0).any((0, 2)) & (entries["length"] > 0)):
            own, earlier = frames[:, column], self.earlier_frames[head][entries["first_id"][column]]
            stacks[:, column][own < 0] = earlier[own[own < 0]]
        return stacks

    def read(self, entries: np.ndarray, first: np.ndarray, length: int) -> Sequences:
        """Reads a padded sequence from each of N trajectories, starting at offsets first [N].

        Those may be negative. The recurrent state is then that of the trajectory's start.
        """
        offsets = first + np.arange(length + 1)[:, None]
        last = entries["length"] + self.end_rows - 1
        held, offsets, steps = np.minimum(np.maximum(offsets, 0), last), offsets[:-1], self.steps
        rows = (entries["start"] + held[:-1]) % self.size
        is_live = (offsets >= 0) & (offsets < entries["length"])

        def of(values: np.ndarray) -> np.ndarray:
            return values.take(rows, 0)  # Indexing is slower.

        terminated, truncated = of(steps.terminated) & is_live, of(steps.truncated) & is_live
        is_cut = (offsets == entries["length"] - 1) & ~terminated & ~truncated
        is_cut[-1] = False  # The last row bootstraps in any case.
        seen = {name: self.observations(name, entries, held) for name in steps.observation}
        after_reset = (entries["start"] + last)[None] % self.size
        trajectory = Trajectory(
            observation={name: values[:-1] for name, values in seen.items()},
            final_observation={name: values[1:] for name, values in seen.items()},
            mask=of(steps.mask),
            action=Action(of(steps.action.choices).astype(np.int32), of(steps.action.numbers)),
            active=of(steps.active),
            steps=of(steps.steps).astype(np.int32) * is_live,
            terminated=terminated,
            truncated=truncated | is_cut,
            initial_state=steps.state[rows[:1]],
            following_observation={
                name: values[after_reset]
                for name, values in steps.observation.items()
                if self.end_rows > 1
            },
            final_mask=tree_map(of, steps.final_mask),
        )
        return Sequences(
            trajectory,
            reward=of(steps.reward) * is_live,
            log_prob=of(steps.log_prob),
            is_cut=is_cut,
            weight=(is_live & of(steps.is_good).all(-1)).astype(steps.reward.dtype),
            ids=np.where(is_live, entries["first_id"] + offsets, -1),
            value=of(steps.value),
            mass=np.zeros((1, len(entries))),
            components=tree_map(of, steps.components),
            is_first_visit=tree_map(of, steps.is_first_visit),
        )
