"""A labelled CSV file as a data-set environment: pay to reveal features, then name the class."""

import collections
import contextlib
import dataclasses
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.environment.table_layout import (
    LAYOUT_FILE,
    OPENING,
    Layout,
    TableObservation,
    read_layout,
)
from tfrl.system.errors import UserError
from tfrl.system.files import WrongEncoding, user_path
from tfrl.worlds.tables.labelled import Roles, Values, read_labelled
from tfrl.worlds.tables.reader import read_table
from tfrl.worlds.tables.split import DataSet, split
from tfrl.worlds.tables.table import Table, TableFormat

_MAX_LINES_SHOWN = 12
_LOADING = threading.Lock()
"""Makes other threads wait for the cache, rather than read the file too."""
_loaded: collections.deque[tuple[object, Layout | None, DataSet]] = collections.deque(maxlen=2)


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
        run: str | None = None,
    ) -> None:
        if not isinstance(test_share, float) or not 0 < test_share < 1:
            raise UserError(f'"test_share" must lie between 0 and 1, not {test_share!r}.')
        for name, number in (("feature_cost", feature_cost), ("split_seed", split_seed)):
            if not isinstance(number, int | float) or not number >= 0:
                raise UserError(f'"{name}" must be a number of at least 0, not {number!r}.')
        config = OPENING.get()
        stored = config.table_layout if config else None
        if run is not None and not (stored := stored or read_layout(user_path(run))):
            raise UserError(f'"run": {run} has no {LAYOUT_FILE}. Give a run on a table.')
        if missing is None and config and not config.drop_unlabelled_rows:
            missing = ()
        is_strict = not config or config.strict_tables
        given = TableFormat(
            "--env_kwargs", separator, decimal, header_line, header, encoding, is_strict
        )
        roles = Roles(
            None if label is None else str(label),
            _names(ignore),
            _names(categorical),
            None if missing is None else _names(missing),
        )
        self.data = _load(user_path(str(path)), given, roles, test_share, int(split_seed), stored)
        self._is_made_by_tfrl = config is not None
        self._features, self._label = self.data.table.features, self.data.table.label
        self._rows = np.flatnonzero(self.data.is_test != training)
        if is_strict:  # Items keep their numbers if the file is sorted.
            self._rows = self._rows[np.argsort(self.data.keys[self._rows], kind="stable")]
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
            info: dict[str, Any] = {"revealed": self._features[action].name}
            return self._observe(), -self._cost, False, False, info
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
        return self.data.table.description

    def get_table_layout(self) -> Layout:
        return self.data.layout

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

    def _shown(self, column: Values) -> str:
        return column.text(column.values[self._row])

    def _observe(self) -> np.ndarray:
        """The revealed values, then for each feature 0 if hidden, 1 if revealed, -1 if missing."""
        status = np.zeros(len(self._features), np.float32)
        for index in self._revealed:
            status[index] = -1 if np.isnan(self._features[index].values[self._row]) else 1
        data = self.data
        values = data.encoded[self._row, data.owners]
        values = np.where(data.categories < 0, values, values == data.categories)
        observation = np.concatenate([np.where(status[data.owners] > 0, values, 0), status])
        if self._is_made_by_tfrl:  # It checks the layout itself, and plain arrays step faster.
            return observation
        marked = observation.view(TableObservation)
        marked.layout = data.layout
        return marked


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str, given)) if isinstance(given, list | tuple) else (str(given),)


def _load(
    path: Path, given: TableFormat, roles: Roles, share: float, seed: int, stored: Layout | None
) -> DataSet:
    """Reads, splits and encodes the file once for all of a process's environments."""
    if stored and seed != stored.split_seed:
        raise UserError(
            f'Another "split_seed" would test on rows that the run was trained on. Keep it at '
            f"{stored.split_seed}, or train a new run."
        )
    version = os.stat(path).st_mtime_ns if path.exists() else 0
    key = path.resolve(), version, given, roles, share, seed
    with _LOADING, contextlib.suppress(MemoryError):  # Leaving the block frees what was read.
        for known, before, data in _loaded:
            # The layout that a file gave leads to the same data again.
            if known == key and _whole(stored) in (_whole(before), _whole(data.layout)):
                return data
        data = split(read_labelled(_read(path, given), roles, stored), share, seed, stored)
        _loaded.append((key, stored, data))
        return data
    raise UserError(
        f"Memory ran out while reading {path} ({path.stat().st_size / 1e6:,.0f} MB). "
        "Use fewer rows or columns, or allow more memory (see `ulimit -v`)."
    )


def _whole(layout: Layout | None) -> dict[str, Any] | None:
    return vars(layout) if layout else None


def _read(path: Path, given: TableFormat) -> Table:
    try:
        return read_table(path, given)
    except WrongEncoding as error:
        if given.encoding:
            raise
        given.refuse(str(error))
        return read_table(path, dataclasses.replace(given, encoding="cp1252"))
