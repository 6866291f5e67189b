"""The values that each input took in training, against which the report measures an episode's."""

import contextlib
import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.observations import Observation, ObservationHead, ObservationSpec
from tfrl.system.files import atomic_file

_ROWS_FOR_MOMENTS = 64
_DECISIONS_FOR_MOMENTS = 20_000
"""After this many, only a tenth of the rollouts add to the moments, which cost the most."""
_FAR = 0.25
"""The share of its range by which a value must pass either end to be far outside it."""


class Range(NamedTuple):
    """A head's statistics, each [entries of a frame], or for a set [features of an entity]."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    """Like the mean, it comes from a sample of the rows. The ends come from all of them."""
    sample_size: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        """values [N, entries]"""
        moments = values.mean(0, float), values.var(0, float)
        return cls(values.min(0).astype(float), values.max(0).astype(float), *moments, len(values))

    def merged(self, other: "Range") -> "Range":
        size = self.sample_size + other.sample_size
        share, shift = other.sample_size / size, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * shift * shift) + share * other.variance
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Range(low, high, self.mean + share * shift, variance, size)

    def of_entry(self, entry: int) -> "Range":
        return Range._make([*(each[entry] for each in self[:4]), self.sample_size])

    def around_mean(self, deviations: float) -> np.ndarray:
        """[entries]: the value that many standard deviations from the mean, within the range."""
        return np.clip(self.mean + deviations * np.sqrt(self.variance), self.low, self.high)

    def is_far_outside(self, values: np.ndarray) -> np.ndarray:
        """Bool like values [..., entries]."""
        margin = _FAR * (self.high - self.low) + 1e-6 * np.abs(self.high)
        return (values < self.low - margin) | (values > self.high + margin)


Ranges = dict[str, Range]


class StoredRanges(NamedTuple):
    """The contents of input_ranges.npz."""

    ranges: Ranges
    names: dict[str, list[str]]
    """Each head's entries; none for an image."""
    decision_count: int


class InputRanges:
    """Follows the range of every input. Other threads may read `ranges` while one adds."""

    def __init__(self, path: Path, spec: ObservationSpec) -> None:
        """It starts from the run's file, as far as that fits the spaces."""
        self._path, self._spec = path, spec
        stored, _, self._count = read_ranges(path)
        fitting = (k for k, v in spec.names.items() if k in stored and len(stored[k].low) == v.size)
        self.ranges: Ranges = {name: stored[name] for name in fitting}
        self._generator = np.random.default_rng(0)

    def clear(self) -> None:
        self.ranges, self._count = {}, 0

    def add_turns(self, spec: EnvironmentSpec, seen: Observation, is_live: np.ndarray) -> None:
        """As `add`, where a row counts only for the heads of the policy that acted in it."""
        acted = spec.policy_of(seen)
        for index in range(len(spec.lineup.policies)):
            own = {name: seen[name] for name in spec.lineup.head_names(index).values()}
            self.add(own, is_live & (acted == index))

    def add(self, observation: Observation, is_live: np.ndarray) -> None:
        """Counts the rows of observation [T, B, ...] where is_live [T, B] is true."""
        if not (count := int(np.count_nonzero(is_live))):
            return
        sample = self._rows_for_moments(count)
        ranges = self.ranges.copy()
        for head in (each for each in self._spec.heads if each.name in observation):
            values = observation[head.name]
            if head.entities:
                if sample is not None and len(rows := head.entities.rows(values[is_live])[0]):
                    own, earlier = Range.of(rows), ranges.get(head.name)
                    ranges[head.name] = earlier.merged(own) if earlier else own
                continue
            values = values if count == is_live.size else values[is_live][:, None]
            frames = head.frames(values.reshape(count, -1))[:, -1]
            # Over time first: NumPy reduces a long, narrow array slowly.
            by_time = frames.reshape(len(values), -1, frames.shape[1])
            low, high = by_time.min(0).min(0), by_time.max(0).max(0)
            new = self.ranges.get(head.name)
            if new is None or sample is not None:
                drawn = Range.of(frames[:1] if sample is None else frames[sample])
                new = new.merged(drawn) if new else drawn
            ranges[head.name] = new._replace(
                low=np.minimum(new.low, low), high=np.maximum(new.high, high)
            )
        self.ranges, self._count = ranges, self._count + count

    def _rows_for_moments(self, count: int) -> np.ndarray | None:
        """Which of a rollout's rows add to the moments. None if it is skipped."""
        size = min(_ROWS_FOR_MOMENTS, 1 + count // 16)
        if self._count > _DECISIONS_FOR_MOMENTS:
            if self._generator.random() > 0.1:
                return None
            size *= 10  # So that all count alike.
        # Chosen at random, since a stride could match the episodes' length.
        return self._generator.integers(count, size=size)

    def save(self) -> None:
        if not (ranges := self.ranges):
            return
        heads = [head for head in self._spec.heads if head.name in ranges]
        header = {
            "decision_count": self._count,
            "heads": [[h.name, ranges[h.name].sample_size, self._entry_names(h)] for h in heads],
        }
        with atomic_file(self._path) as file:
            np.savez(
                file, *(np.array(ranges[h.name][:4]) for h in heads), header=json.dumps(header)
            )

    def _entry_names(self, head: ObservationHead) -> list[str]:
        names = self._spec.names[head.name]
        return [] if head.is_image else [names.entry(index) for index in range(names.size)]


def read_ranges(path: Path) -> StoredRanges:
    """Empty if the file is missing or damaged, since only the report needs it."""
    problems = OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile
    with contextlib.suppress(*problems), np.load(path) as stored:
        header = json.loads(str(stored["header"]))
        ranges = {
            name: Range._make([*stored[f"arr_{index}"], size])
            for index, (name, size, _) in enumerate(header["heads"])
        }
        names = {name: entries for name, _, entries in header["heads"]}
        return StoredRanges(ranges, names, header["decision_count"])
    return StoredRanges({}, {}, 0)


def with_episode_for_unknown(ranges: Ranges, spec: ObservationSpec, episode: Observation) -> Ranges:
    """The ranges, with the episode's own for heads of which training recorded none."""

    def of_episode(head: ObservationHead) -> Range:
        if not head.entities:
            return Range.of(_spread(head.frames(episode[head.name])[:, -1]))
        rows = head.entities.rows(episode[head.name])[0]
        return Range.of(_spread(rows) if len(rows) else np.zeros((1, rows.shape[1])))

    return {head.name: ranges.get(head.name) or of_episode(head) for head in spec.heads}


def _spread(values: np.ndarray) -> np.ndarray:
    """Evenly spaced rows of values [N, entries], few enough to convert to float64."""
    return values[:: 1 + values.size // (1 << 22)]
