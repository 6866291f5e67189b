"""The replay store: adds and evicts trajectories, and draws sequences by priority."""

import collections
import threading
from collections.abc import Sequence

import numpy as np

from tfrl.config.replay import ReplayConfig
from tfrl.experience.batch import Reanalysis, Sequences
from tfrl.experience.composite import CompositeBatch, StoredSteps
from tfrl.experience.replay.priorities import SumTree
from tfrl.experience.replay.ring_storage import ENTRY, RingStorage, spans

_MAX_CANDIDATES = 8192
"""The most rows that `draw_skewed` examines, so that its cost does not grow with the store."""


def row_count(config: ReplayConfig) -> int:
    """The rows to allocate. Evicting by priority leaves gaps; spare rows make compaction rare."""
    size = config.replay_buffer_size
    return size + size // 8 if config.replay_eviction == "lowest" else size


class ReplayStore:
    """A thread-safe, prioritised replay buffer of trajectories."""

    def __init__(
        self, config: ReplayConfig, blank: StoredSteps, end_rows: int, stacked: Sequence[str] = ()
    ) -> None:
        """blank: one decision's zeros; end_rows: the rows of a composite batch's `beyond`.

        stacked: the observation heads that are stacks of frames.
        """
        self.config = config
        self.lock = threading.RLock()
        self.storage = RingStorage(blank, row_count(config), end_rows, stacked)
        self.draw_count = 0
        self.largest_priority = 0.0
        self._tree = SumTree(self.storage.size)

    def __len__(self) -> int:
        return self.storage.step_count

    @property
    def added_count(self) -> int:
        """Decisions that have ever been stored."""
        return self.storage.next_id

    @property
    def mean_priority(self) -> float:
        """The mean priority of the trajectories that can be drawn, weighted by length."""
        with self.lock:
            entries = self.storage.trajectories.entries
            lengths = entries["length"] * (entries["priority"] > 0)
            return float(entries["priority"] @ lengths) / max(lengths.sum(), 1)

    def is_full(self, length: int) -> bool:
        """Whether a trajectory of this length would evict another."""
        with self.lock:
            rows = self.storage.used_rows + length + self.storage.end_rows
            return rows > self.config.replay_buffer_size

    def add(
        self,
        composite: CompositeBatch,
        priority: np.ndarray | None = None,
        is_held_out: bool = False,
    ) -> np.ndarray:
        """Stores a trajectory, and returns its steps' ids. priority [L]: None is the largest."""
        length, storage = composite.length, self.storage
        if length + storage.end_rows > self.config.replay_buffer_size:
            raise ValueError(f"A trajectory of {length} steps is larger than the store.")
        with self.lock:
            if priority is None:
                priority = np.full(length, self.largest_priority or 1.0)
            _check_priorities(priority)
            while self.is_full(length):
                self.evict()
            if not storage.has_room(length):
                storage.close_gaps()
                self.rebuild_tree()
            oldest_recent = self._oldest_recent_id
            ids = storage.put(composite, is_held_out, self.draw_count)
            self.set_priorities(ids, priority)
            if self._oldest_recent_id > oldest_recent:
                self._update_masses(np.arange(oldest_recent, self._oldest_recent_id))
            return ids

    def evict(self) -> None:
        with self.lock:
            index = self._lowest_priority_entry() if self.config.replay_eviction == "lowest" else 0
            self._tree[self.storage.remove(index)] = 0

    def set_priorities(self, ids: np.ndarray, priority: np.ndarray) -> None:
        """Sets the priorities [N] of ids [N]. Absent ids are ignored; of repeats the first wins."""
        _check_priorities(priority)
        ids, firsts = np.unique(ids, return_index=True)
        with self.lock:
            storage = self.storage
            is_held, _, rows = storage.find(ids)
            storage.priority[rows] = priority[firsts[is_held]]
            largest = float(storage.priority[rows].max(initial=0))
            self.largest_priority = max(self.largest_priority, largest)
            self._update_masses(ids)

    def write_back(
        self, ids: np.ndarray, reanalysis: Reanalysis, priority: np.ndarray | None
    ) -> None:
        """Stores new estimates, states and priorities [L, N] for the drawn ids [L, N]. The
        behaviour policy's log-probabilities stay.
        """
        with self.lock:
            if priority is not None:
                self.set_priorities(ids.ravel(), priority.ravel())
            storage = self.storage
            is_held, _, rows = storage.find(ids.ravel())
            storage.steps.value[rows] = reanalysis.estimates.value.ravel()[is_held]
            storage.steps.target[rows] = reanalysis.estimates.target.ravel()[is_held]
            if len(reanalysis.state) and storage.state_draw.size:
                places = np.flatnonzero(is_held)
                age = self.draw_count - storage.state_draw[rows, 0]
                # A sequence's first state is the stored one, and no newer for having been read.
                is_due = (age >= self.config.replay_state_refresh) & (places >= ids.shape[1])
                states = reanalysis.state.reshape(ids.size, -1)
                storage.steps.state[rows[is_due]] = states[places[is_due]]
                storage.state_draw[rows[is_due]] = self.draw_count

    def draw(
        self,
        count: int,
        length: int,
        generator: np.random.Generator,
        taken: collections.Counter[int] | None = None,
        margins: tuple[int, int] = (0, 0),
    ) -> Sequences | None:
        """Draws `count` sequences, each around a step chosen by priority; None if there is none.

        taken: the draws from each episode so far, for a sample that is drawn in parts. Where the
        cap on those leaves too few steps, the remaining sequences are wholly masked.
        margins: how many more rows to read before each sequence, and after it.
        """
        with self.lock:
            if not self._tree.total:
                return None
            self.draw_count += 1
            rows, allowed = self._tree.find(generator.random(count)), count
            if self.config.replay_draws_per_episode:
                taken = collections.Counter() if taken is None else taken
                capped = self._cap_per_episode(rows, generator, taken)
                allowed = len(capped)
                rows[:allowed] = capped
            sequences = self._sequences_around(
                *self.storage.locate_rows(rows), length, generator, margins
            )
            sequences.weight[sequences.ids < self._oldest_recent_id] = 0
            sequences.weight[:, allowed:] = 0
            return sequences._replace(mass=self._tree[rows][None].astype(float))

    def draw_uniformly(
        self,
        count: int,
        length: int,
        generator: np.random.Generator,
        newest: int | None = None,
        held_out: bool = False,
        margins: tuple[int, int] = (0, 0),
    ) -> Sequences | None:
        """As `draw`, but uniformly: from all steps, the `newest`, or the held-out ones."""
        with self.lock:
            entries = self.storage.trajectories.entries
            index = np.flatnonzero(entries["is_held_out"] == held_out)
            if not len(index):
                return None
            ends = entries["length"][index].cumsum()
            drawn = generator.integers(max(0, ends[-1] - (newest or ends[-1])), ends[-1], count)
            chosen = np.searchsorted(ends, drawn, "right")
            offset = drawn - ends[chosen] + entries["length"][index[chosen]]
            return self._sequences_around(index[chosen], offset, length, generator, margins)

    def draw_skewed(
        self, count: int, length: int, generator: np.random.Generator, held_out: bool = False
    ) -> Sequences | None:
        """Draws for reward prediction: every other sequence ends in a reward, and only each one's
        last decision has weight.

        None until the store has sequences of both kinds.
        """
        with self.lock:
            storage, entries = self.storage, self.storage.trajectories.entries
            if not len(entries):
                return None
            is_rewarded, kinds = storage.steps.reward[: storage.next_place] != 0, []
            for rows in map(np.flatnonzero, (is_rewarded, ~is_rewarded)):
                if len(rows) > _MAX_CANDIDATES:
                    rows = rows[generator.integers(len(rows), size=_MAX_CANDIDATES)]
                index, offset = storage.locate_rows(rows)
                fits = (index >= 0) & (offset >= length - 1)
                fitting = np.flatnonzero(fits & (entries["is_held_out"][index] == held_out))
                if not len(fitting):
                    return None
                chosen = generator.choice(fitting, count // 2)
                kinds.append([index[chosen], offset[chosen]])
            index, offset = np.stack(kinds, -1).reshape(2, count)
            sequences = storage.read(entries[index], offset - length + 1, length)
        sequences.weight[:-1], sequences.weight[-1] = 0, 1
        return sequences

    def later_observations(
        self, head: str, ids: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """For each stored id [N], the next observation of that step or of a random later one."""
        with self.lock:
            index, offset = self.storage.trajectories.locate(ids)
            entries = self.storage.trajectories.entries[index]
            later = generator.integers(offset, entries["length"]) + 1
            return self.storage.observations(head, entries, later[None])[0]

    def ending_reward(self) -> float:
        """The least reward that has always ended its episode, as have all higher ones; else inf."""
        with self.lock:
            steps, rows = self.storage.steps, slice(self.storage.next_place)
            reward, terminated = steps.reward[rows], steps.terminated[rows]
            if not terminated.any():
                return np.inf
            highest = reward.max(where=~terminated & (steps.steps[rows] > 0), initial=-np.inf)
            return float(reward.min(where=terminated & (reward > highest), initial=np.inf))

    def blank(self, count: int, length: int) -> Sequences:
        """Sequences that hold only padding."""
        with self.lock:
            return self.storage.read(np.zeros(count, ENTRY), np.zeros(count, np.int64), length)

    def rebuild_tree(self) -> None:
        """Recomputes the sum tree, after the storage's rows have been moved or loaded."""
        entries = self.storage.trajectories.entries
        self._tree = SumTree(self.storage.size)
        self._update_masses(spans(entries["first_id"], entries["length"]))

    @property
    def _oldest_recent_id(self) -> int:
        window = self.config.replay_recency_window
        return max(0, self.storage.next_id - window) if window else 0

    def _lowest_priority_entry(self) -> int:
        """The trajectory to evict. Held-out ones lack priorities: the oldest goes if too many."""
        entries = self.storage.trajectories.entries
        is_held_out = entries["is_held_out"]
        held_out = entries["length"][is_held_out]
        if is_held_out.all() or held_out[1:].sum() > self.config.replay_hold_out * len(self):
            return int(is_held_out.argmax())
        return int(np.where(is_held_out, np.inf, entries["priority"]).argmin())

    def _update_masses(self, ids: np.ndarray) -> None:
        """Updates the sum tree, and the trajectories' mean priorities, for these steps."""
        storage, entries = self.storage, self.storage.trajectories.entries
        is_held, index, rows = storage.find(ids)
        self._tree[rows] = self._masses(ids[is_held], index, rows)
        touched = np.unique(index)
        rows, lengths = storage.rows_of(entries[touched]), entries["length"][touched]
        is_drawable, starts = self._tree[rows] > 0, lengths.cumsum() - lengths
        sums = np.add.reduceat(storage.priority[rows] * is_drawable, starts, dtype=float)
        entries["priority"][touched] = sums / np.maximum(np.add.reduceat(is_drawable, starts), 1)

    def _masses(self, ids: np.ndarray, index: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """priority^alpha, or 0 for a step that may not be drawn."""
        priority = self.storage.priority[rows].astype(float)
        is_drawable = (priority > 0) & (ids >= self._oldest_recent_id)
        is_drawable &= self.storage.steps.is_good[rows].all(-1)
        is_drawable &= ~self.storage.trajectories.entries["is_held_out"][index]
        masses = priority**self.config.replay_priority_exponent * is_drawable
        return np.minimum(masses, np.finfo(np.float32).max)

    def _cap_per_episode(
        self, rows: np.ndarray, generator: np.random.Generator, taken: collections.Counter[int]
    ) -> list[int]:
        """Redraws the rows whose episodes are over the cap, with those episodes excluded."""
        storage, cap, count = self.storage, self.config.replay_draws_per_episode, len(rows)
        entries = storage.trajectories.entries
        kept: list[int] = []
        excluded = []
        while len(rows):
            episodes = entries["episode"][storage.locate_rows(rows)[0]]
            for row, episode in zip(rows.tolist(), episodes.tolist(), strict=True):
                taken[episode] += 1
                if taken[episode] <= cap:
                    kept.append(row)
            if len(kept) == count:
                break
            full = [episode for episode, times in taken.items() if times >= cap]
            their_rows = storage.rows_of(entries[np.isin(entries["episode"], full)])
            excluded.append((their_rows, self._tree[their_rows]))
            self._tree[their_rows] = 0
            missing = count - len(kept) if self._tree.total else 0
            rows = self._tree.find(generator.random(missing))
        for their_rows, masses in reversed(excluded):
            self._tree[their_rows] = masses
        return kept

    def _sequences_around(
        self,
        index: np.ndarray,
        offset: np.ndarray,
        length: int,
        generator: np.random.Generator,
        margins: tuple[int, int],
    ) -> Sequences:
        """Reads a sequence at a random shift around each step, to replay what led to it too.

        A sequence may hang over its trajectory's end. Moved inside, it would bootstrap later for
        the actions that end an episode, and a critic's error would count for or against them.
        """
        entries = self.storage.trajectories.entries.take(index)
        before, size = margins[0], length + sum(margins)
        if length == 1:
            return self.storage.read(entries, offset - before, size)
        first = np.maximum(offset - generator.integers(length, size=len(offset)), 0)
        sequences = self.storage.read(entries, first - before, size)
        sequences.weight[before:][:length] *= _row_weights(first, entries["length"], length)
        return sequences


def _row_weights(first: np.ndarray, size: np.ndarray, length: int) -> np.ndarray:
    """Weights [L, N] under which all steps count alike, however soon their trajectory ends.

    first, size [N]: where each sequence starts, and the length of its trajectory.
    """
    rows = np.arange(length)[:, None]
    # How many of a step's shifts give this sequence: all that reach back past the start do.
    shifts = np.where(first == 0, length - rows, 1) * (first + rows < size)
    return length * shifts / shifts.sum(0)


def _check_priorities(priority: np.ndarray) -> None:
    if not np.all((priority >= 0) & (priority <= np.finfo(np.float32).max)):
        raise ValueError("Priorities must be finite, and not negative.")
