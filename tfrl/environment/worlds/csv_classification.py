"""A labelled CSV file as a data-set environment: pay to reveal features, then name the class."""

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.environment.datasets.progress import with_progress
from tfrl.environment.datasets.table import Column, Table, TableOptions, read_table
from tfrl.system.errors import UserError
from tfrl.system.files import user_path

_MAX_LINES_SHOWN = 12
_MAX_NAMES_SHOWN = 40
_LOADING = threading.Lock()
"""Makes other threads wait for the cache, rather than read the file too."""


class DataSet(NamedTuple):
    table: Table
    is_test: np.ndarray
    encoded: np.ndarray
    """[rows, features]: a standardised number, or a category's index."""
    owners: np.ndarray
    """[entries]: the feature that each entry of an observation belongs to."""
    categories: np.ndarray
    """[entries]: the category that each one-hot entry stands for; -1 for a number."""


class CsvClassification(gym.Env):
    """Each row is an episode. There is an action to reveal each feature or name each class."""

    metadata = {"render_modes": [], "render_fps": 1.5}  # noqa: RUF012

    def __init__(
        self,
        path: str,
        label: str | None = None,
        feature_cost: float = 0.01,
        test_share: float = 0.2,
        split_seed: int = 0,
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        separator: str | None = None,
        decimal: str | None = None,
        header_line: int | None = None,
        training: bool = True,
        header: bool = True,
        encoding: str | None = None,
        missing: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(test_share, float) or not 0 < test_share < 1:
            raise UserError(f'"test_share" must lie between 0 and 1, not {test_share!r}.')
        for name, number in (("feature_cost", feature_cost), ("split_seed", split_seed)):
            if not isinstance(number, int | float) or not number >= 0:
                raise UserError(f'"{name}" must be a number of at least 0, not {number!r}.')
        options = TableOptions(
            None if label is None else str(label),
            _names(ignore),
            _names(categorical),
            separator,
            decimal,
            header_line,
            header,
            encoding,
            None if missing is None else tuple(map(str, _names(missing))),
        )
        file = user_path(str(path))
        version = os.stat(file).st_mtime_ns if file.exists() else 0
        with _LOADING:
            self.data = _load(file, version, options, test_share, int(split_seed))
        self._features, self._label = self.data.table.features, self.data.table.label
        self._rows = np.flatnonzero(self.data.is_test != training)
        self._cost = feature_cost
        size = len(self.data.owners) + len(self._features)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = gym.spaces.Discrete(len(self._features) + len(self._label.categories))
        self._row = 0
        self._revealed: list[int] = []
        self._prediction: str | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        item = (options or {}).get("data_id")
        self._row = self.np_random.choice(self._rows) if item is None else self._rows[item]
        self._revealed, self._prediction = [], None
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action < len(self._features):
            self._revealed.append(int(action))
            return (
                self._observe(),
                -self._cost,
                False,
                False,
                {"revealed": self._features[action].name},
            )
        self._prediction = self._label.categories[action - len(self._features)]
        is_right = self._prediction == self._truth
        info = {
            "prediction": self._prediction,
            "success": is_right,
            "features_revealed": len(self._revealed),
        }
        return self._observe(), float(is_right), True, False, info

    def action_masks(self) -> np.ndarray:
        mask = np.ones(len(self._features) + len(self._label.categories), bool)
        mask[self._revealed] = False
        return mask

    def get_observation_names(self) -> list[str]:
        values = [
            name
            for each in self._features
            for name in [f"{each.name} is {one}" for one in each.categories] or [each.name]
        ]
        return values + [f"{each.name} revealed" for each in self._features]

    def get_action_names(self) -> list[str]:
        reveals = [f"reveal {each.name}" for each in self._features]
        return reveals + [f"predict {name}" for name in self._label.categories]

    def get_dataset_size(self) -> int:
        return len(self._rows)

    def get_dataset_summary(self) -> list[str]:
        numeric = [each.name for each in self._features if not each.categories]
        categorical = [each.name for each in self._features if each.categories]
        return [
            f"Label: {self._label.name}, with classes {_listed(self._label.categories)}",
            f"Numeric columns: {_listed(numeric)}",
            f"Categorical columns: {_listed(categorical)}",
        ]

    def get_test_result(self) -> dict[str, Any]:
        revealed = [self._features[index].name for index in self._revealed]
        return {"label": self._truth, "prediction": self._prediction, "revealed": revealed}

    def evaluate_test_results(self, results: list[dict[str, Any]]) -> dict[str, float]:
        """Accuracy, and macro F1 over the classes that occur as a label or a prediction."""
        labels, predictions = (
            np.array([each[key] for each in results], object) for key in ("label", "prediction")
        )
        scores = [
            2 * np.sum((labels == name) & (predictions == name)) / occurrences
            for name in self._label.categories
            if (occurrences := np.sum(labels == name) + np.sum(predictions == name))
        ]
        return {"accuracy": float(np.mean(labels == predictions)), "f1": float(np.mean(scores))}

    def get_screen(self) -> dict[str, str]:
        lines = [f"{len(self._revealed)} of {len(self._features)} features revealed", ""]
        for index in self._revealed[-_MAX_LINES_SHOWN:]:
            lines.append(
                f"{self._features[index].name[:26]:<26} {self._shown(self._features[index])}"
            )
        if self._prediction is not None:
            lines += ["", f"predicted {self._prediction}", f"true      {self._truth}"]
        return {"ASCII": "\n".join(lines)}

    @property
    def _truth(self) -> str:
        return self._shown(self._label)

    def _shown(self, column: Column) -> str:
        return column.text(column.values[self._row])

    def _observe(self) -> np.ndarray:
        """The revealed values, then for each feature 0 if hidden, 1 if revealed, -1 if missing."""
        status = np.zeros(len(self._features), np.float32)
        for index in self._revealed:
            status[index] = -1 if np.isnan(self._features[index].values[self._row]) else 1
        data = self.data
        values = data.encoded[self._row, data.owners]
        values = np.where(data.categories < 0, values, values == data.categories)
        return np.concatenate([np.where(status[data.owners] > 0, values, 0), status])


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (str(given),)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES_SHOWN
    return (", ".join(names[:_MAX_NAMES_SHOWN]) or "none") + f" and {more:,} more" * (more > 0)


@functools.lru_cache(maxsize=2)
def _load(path: Path, version: int, options: TableOptions, test_share: float, seed: int) -> DataSet:
    """Reads, splits and encodes the file once for all environments. `version` expires the cache."""
    with contextlib.suppress(MemoryError):  # Leaving the block frees what was read.
        return _data_set(path, read_table(path, options), test_share, seed)
    raise UserError(
        f"Memory ran out while reading {path} ({path.stat().st_size / 1e6:,.0f} MB). "
        "Use fewer rows or columns, or allow more memory (see `ulimit -v`)."
    )


def _data_set(path: Path, table: Table, test_share: float, seed: int) -> DataSet:
    # Rows are ranked by their content, so that sorting or editing the file barely moves the split.
    ranks, step = np.empty(len(table.label.values), "S32"), 20_000 // len(table.features) + 1
    starts = range(0, len(ranks), step)
    for start in with_progress(starts, len(starts), f"Splitting {path}"):
        rows = slice(start, start + step)
        ranks[rows] = [hashlib.sha256(x).digest() for x in _contents(table.features, rows, seed)]
    is_test = np.zeros(len(ranks), bool)
    for index in range(len(table.label.categories)):
        members = np.flatnonzero(table.label.values == index)
        members = members[np.argsort(ranks[members], kind="stable")]
        is_test[members[: np.clip(round(test_share * len(members)), 1, len(members) - 1)]] = True
    encoded = np.stack([_encode(column, ~is_test) for column in table.features], axis=1)
    entries = [range(len(column.categories)) or [-1] for column in table.features]
    owners = np.repeat(np.arange(len(entries)), [len(each) for each in entries])
    return DataSet(table, is_test, encoded, owners, np.concatenate(entries))


def _contents(features: list[Column], rows: slice, seed: int) -> list[bytes]:
    """Each row as `repr((seed, (column.text(value), ...)))`, on which stored runs' splits depend.

    All rows are formatted in one call, for speed. A tab marks numbers, since `repr` leaves none.
    """
    cells = np.stack([column.values[rows] for column in features], axis=1).astype(object)
    for index, column in enumerate(features):
        if column.categories:
            names = np.array([*map(repr, column.categories), "'missing'"], object)
            cells[:, index] = names[np.nan_to_num(column.values[rows], nan=-1).astype(int)]
    row = ", ".join("%s" if column.categories else "'\t%.6g'" for column in features)
    line = f"({seed}, ({row}{',' * (len(features) == 1)}))\n"
    text = line * len(cells) % tuple(cells.ravel().tolist())
    return text.encode().replace(b"\tnan", b"missing").translate(None, b"\t").splitlines()


def _encode(column: Column, is_training: np.ndarray) -> np.ndarray:
    """Categories' indices, or numbers standardised by the training rows alone."""
    if column.categories:
        return column.values.astype(np.float32)
    known = column.values[is_training & ~np.isnan(column.values)]
    mean, std = (known.mean(), known.std()) if known.size else (0, 1)
    return np.nan_to_num((column.values - mean) / (std or 1)).astype(np.float32)
