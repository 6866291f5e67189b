"""Reads logged decisions from a CSV file, one to a row. docs/demonstrations.md has the format."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfrl.demonstrations.csv_columns import Columns
from tfrl.demonstrations.logged import LoggedEpisode
from tfrl.environment.datasets.cells import read_sheet
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.observations import MASK_KEY
from tfrl.system.decoding import read_text
from tfrl.system.errors import UserError
from tfrl.system.messages import warn_once

MOST_BYTES = 256 << 20


def read_csv(path: Path, spec: EnvironmentSpec) -> Iterator[LoggedEpisode]:
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over {MOST_BYTES >> 20} MB. Use a Minari dataset.")
    text = read_text(path, legacy="cp1252", advice=" CSV").rstrip("\x1a")
    try:
        sheet = read_sheet(path, text.encode(), None, True, None)
    except UserError as error:  # Without its advice on the options of CsvClassification-v0.
        raise UserError(_without_options(str(error))) from None
    if not sheet.columns:
        return
    log = _Log(path, Columns(path, sheet), sheet.lines, spec)
    yield from (
        log.episode(rows) for rows in log.episode_rows if log.has_action[rows[0]] or rows[1:].size
    )


def _without_options(message: str) -> str:
    return message.replace(', or give "header_line"', "").partition(" If they are not split")[0]


class _Log:
    """A file's numbers, and which of its rows form each episode."""

    def __init__(
        self, path: Path, columns: Columns, lines: np.ndarray, spec: EnvironmentSpec
    ) -> None:
        self._path, self._columns, self._lines, self._spec = path, columns, lines, spec
        taken = {head.name.casefold() for head in (*spec.observations.heads, *spec.actions.heads)}
        self._step, self._terminated, self._truncated, self._done = (
            self._single([name for name in names if name not in taken])
            for names in (
                ("step", "timestep", "time_step"),
                ("terminated", "termination", "terminations", "terminal"),
                ("truncated", "truncation", "truncations", "timeout"),
                ("done",),
            )
        )
        self._names: list[str] = [""] * len(lines)
        self._steps = np.zeros(len(lines), int)
        self._ends = np.zeros(len(lines), bool)
        for flags in (self._terminated, self._truncated, self._done):
            self._ends |= False if flags is None else flags > 0
        labels = columns.texts(("episode", "episode_id", "episode_number", "trajectory"))
        if labels:
            self.episode_rows = self._by_label(labels)
        else:
            self.episode_rows = self._by_ends(~np.isnan(np.hstack(self._actions())).all(1))
        columns.locate = self._locate

        self._observation = {
            head.name: columns.required(
                head.name,
                math.prod(head.frame_shape),
                _aliases(head.name, "observation", "obs", "state"),
            )
            for head in spec.observations.heads
        }
        self._action = self._actions()
        self.has_action = ~np.isnan(np.hstack(self._action)).all(1)
        self._mask = columns.numbers(MASK_KEY, spec.mask_size, ["mask"]) if spec.mask_size else None
        self._reward = columns.numbers("reward", spec.component_count or 1, ["rewards"])

    def episode(self, rows: np.ndarray) -> LoggedEpisode:
        """A last row without an action holds the final observation."""
        decided = rows if self.has_action[rows[-1]] else rows[:-1]

        if len(decided) > (self._spec.step_limit or math.inf):
            warn_once(
                f"{self._path} has an episode beyond the limit of {self._spec.step_limit:,} steps. "
                "To mark where episodes end, name a column 'episode' or 'terminated'."
            )

        def locate(step: int, entry: str) -> str:
            return self._locate(rows[step], self._columns.titles.get(entry, entry))

        return LoggedEpisode(
            locate,
            {name: values[rows] for name, values in self._observation.items()},
            [values[decided] for values in self._action],
            None if self._mask is None else self._mask[rows] != 0,
            None if self._reward is None else self._reward[decided],
            self._is_terminated(rows[len(decided) - 1 :], len(decided)),
        )

    def _actions(self) -> list[np.ndarray]:
        spec = self._spec
        return [
            self._columns.required(
                head.name,
                math.prod(head.space.shape),
                _aliases(head.name, "action", "act"),
                spec.action_names,
                int(head.space.start) if spec.action_names else 0,
            )
            for head in spec.actions.heads
        ]

    def _is_terminated(self, last_rows: np.ndarray, length: int) -> bool:
        if self._terminated is not None:
            return bool((self._terminated[last_rows] > 0).any())
        if self._done is None or not (self._done[last_rows] > 0).any():
            return False
        if self._truncated is not None:
            return not (self._truncated[last_rows] > 0).any()
        warn_once(
            f"{self._path}: 'done' is read as a termination, except at the environment's step "
            "limit. To say which it is, name the columns 'terminated' and 'truncated'."
        )
        return length != self._spec.step_limit

    def _single(self, names: list[str]) -> np.ndarray | None:
        table = self._columns.numbers(names[0], 1, names[1:]) if names else None
        return None if table is None else table[:, 0]

    def _by_label(self, labels: list[str]) -> list[np.ndarray]:
        """Rows may come in any order if they have steps. An empty label repeats the one above."""
        groups: dict[str, list[int]] = {}
        label = ""
        for row, own in enumerate(labels):
            groups.setdefault(label := own or label, []).append(row)
        return [self._ordered(label, np.array(rows)) for label, rows in groups.items()]

    def _by_ends(self, has_action: np.ndarray) -> list[np.ndarray]:
        """A row without an action, after one that ends an episode, still belongs to that one."""
        is_final = np.append(False, self._ends[:-1]) & ~has_action
        starts = ((self._ends | is_final)[:-1]) & ~is_final[1:]
        if self._step is not None:
            starts |= np.diff(self._step) <= 0
        parts = np.split(np.arange(len(self._ends)), 1 + np.flatnonzero(starts))
        return [self._ordered(str(number), rows) for number, rows in enumerate(parts)]

    def _ordered(self, label: str, rows: np.ndarray) -> np.ndarray:
        if self._step is None:
            self._steps[rows] = np.arange(len(rows))
        else:
            rows = rows[np.argsort(self._step[rows], kind="stable")]
            self._steps[rows] = np.nan_to_num(self._step[rows])
        for row in rows:
            self._names[row] = label
        if self._step is not None:
            for index in np.flatnonzero(np.diff(self._step[rows]) != 1)[:1]:
                raise UserError(
                    f"{self._locate(rows[index + 1], 'step')} does not follow step "
                    f"{self._steps[rows[index]]}. Each episode needs every step, once."
                )
        for index in np.flatnonzero(self._ends[rows[:-2]])[:1]:
            raise UserError(
                f"{self._locate(rows[index], 'episode')} goes on after this row has ended it. "
                "Give each episode a name of its own."
            )
        return rows

    def _locate(self, row: int, title: str) -> str:
        place = f"episode {self._names[row]}, step {self._steps[row]}"
        return f"{self._path}, line {self._lines[row]} ({place}): column '{title}'"


def _aliases(name: str, *kinds: str) -> list[str]:
    """Other names for a head: obs for a whole observation, and obs_stock for its key stock."""
    if name == kinds[0]:
        return [each + plural for each in kinds for plural in ("", "s")]
    return [f"{kind}_{name}" for kind in kinds]
