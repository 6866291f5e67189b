"""Decides what each column of a log is for, from the flags, its name and its first rows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.config.offline import OfflineConfig
from tfrl.offline.reading.readings import FLAG, NUMBER, TEXT, TIME, kind_of
from tfrl.system.errors import UserError
from tfrl.training.demonstrations import csv_episodes as names
from tfrl.training.demonstrations.csv_columns import as_flags, plain_name
from tfrl.training.demonstrations.csv_episodes import FORMAT_FLAG
from tfrl.training.demonstrations.csv_file import NEXT_FORMS
from tfrl.worlds.tables.csv_header import tidy_text
from tfrl.worlds.tables.table import NO_VALUE, Column, Table, listed

GOES_ON = "goes on"
MOST_CATEGORIES = 100
_SERIES = f"(batch|lot|{names.SERIES})(name|{names.ID})?"
_SURELY_A_TIME = r"(date)?time(s|sec|ms)?|.*timestamp.*|date|unixtime|(created|logged)at"
_MAYBE_A_TIME = (
    rf"{names.CLOCK}|{names.MAYBE_A_CLOCK}|(sec|min|hour|day|week|sample|row|elapsed).*|id"
)

_OUTCOME = "(episode|total|cum|cumulative|discounted)?(reward|return)s?(togo)?|rew|rtg|next.+"
_PERIODS = "hour|day|week|month|quarter|season|shift|time|period|phase|turn|step|sin|cos"
_LIST = f'is a list or the like. Give each entry a column, or "ignore" it in {FORMAT_FLAG}.'


class Roles:
    """Names of columns, by what they are for."""

    def __init__(self, table: Table, config: OfflineConfig, given: Mapping[str, Any]) -> None:
        """table: the first part of the file. given: --demonstration_format."""
        self._table, self.path, self.unit = table, table.path, table.unit
        for name in (x.name for x in table.columns if table.find(x.name) is None):
            raise UserError(f"{table.path}: two columns are called '{name}'. Rename one.")
        self.kinds = {each.name: kind_of(each) for each in table.columns}
        self._taken: dict[str, str] = {}
        self.ignored = dict.fromkeys(self._stated(given, "ignore"), "as asked")
        """Each with the reason."""
        self.episodes, self.clocks = self._stated(given, "episode"), self._stated(given, "time")
        self.streams = self._stated(given, "stream")
        self.missing = (
            np.ravel(np.array(given["missing"], object)).tolist() if "missing" in given else None
        )
        """What the user has said stands for a failed reading."""
        self.categories = self._stated(given, "categories", takes=False)
        self.actions = self._take("--action_columns", config.action_columns)
        self.observed = self._take("--observation_columns", config.observation_columns)
        self.observes_the_rest, reward = not self.observed, config.reward_column
        self.reward_sign = -1 if reward.startswith("-") and not table.find(reward) else 1
        reward = reward if self.reward_sign > 0 else reward[1:]
        self.rewards = self._take("--reward_column", [reward] * bool(reward))
        self.masks = self._matching(r"(action)?masks?\d+")
        self.actions = (
            self.actions or self._matching(r"(actions?|act)\d*") or self._matching("action.+")
        )
        if not config.reward_function:
            self.rewards = self.rewards or self._matching("rewards?|rew")
        self._check_outcomes(config)
        self.flags = {kind: self._flags(pattern) for kind, pattern in names.ENDINGS.items()}
        self.flags[GOES_ON] = self._flags(names.GOES_ON)
        self.streams = self.streams or self._matching(names.STREAM)
        self.episodes = self.episodes or self._matching(names.EPISODE)[:1] or self._series()
        self.clocks += self._claim([x.name for x in self._free() if self._is_clock(x)], "a time")
        self.successors = self._successors()
        """For each observed column, the one that holds its next value, if the log has such."""
        self.observed = self.observed or self._others()
        self.ignored |= {each.name: "not named" for each in self._free()}
        self._check_inputs()

    def is_step(self, name: str) -> bool:
        """Whether this clock counts from the start of each episode."""
        return self.kinds[name] == NUMBER and bool(
            re.fullmatch(f"{names.STEP}|t", plain_name(name))
        )

    def is_wordy(self, name: str) -> bool:
        """Whether it has too many different texts to be a category."""
        column = self._table.require(name, "")
        return self.kinds[name] == TEXT and len(column.cells.unique()) > MOST_CATEGORIES

    def _stated(self, given: Mapping[str, Any], key: str, takes: bool = True) -> list[str]:
        stated = given.get(key, [])
        wanted = [*map(str, stated)] if isinstance(stated, list) else [str(stated)]
        found = self._named(f'"{key}" in {FORMAT_FLAG}', wanted)
        return self._claim(found, f'"{key}"') if takes else found

    def _take(self, flag: str, wanted: Sequence[str]) -> list[str]:
        return self._claim(self._named(flag, wanted), flag)

    def _named(self, reason: str, wanted: Sequence[str]) -> list[str]:
        """A name also stands for its entries, as action does for action[0] and action[1]."""
        found = []
        for name in map(tidy_text, wanted):
            pattern = re.escape(plain_name(name)) + r"\d+"
            entries = [each for each in self.kinds if re.fullmatch(pattern, plain_name(each))]
            is_array = len(entries) > 1 and not name[-1:].isdigit() and not self._table.find(name)
            found += entries if is_array else [self._table.require(name, reason).name]
        return found

    def _claim(self, found: list[str], role: str) -> list[str]:
        for name in found:
            if name in self._taken:
                raise UserError(
                    f"The column '{name}' is named by {self._taken[name]}, and again by {role}."
                )
            self._taken[name] = role
        return found

    def _free(self, pattern: str = ".*") -> list[Column]:
        free = (each for each in self._table.columns if each.name not in self._taken)
        return [each for each in free if re.fullmatch(pattern, plain_name(each.name))]

    def _matching(self, pattern: str) -> list[str]:
        return self._claim([each.name for each in self._free(pattern)], "its name")

    def _flags(self, pattern: str) -> list[str]:
        found = [each.name for each in self._free(pattern) if as_flags(each) is not None]
        self.kinds |= dict.fromkeys(found, FLAG)
        return self._claim(found, "its name")

    def _series(self) -> list[str]:
        """A column such as batch is an id if each of its values fills one block of rows."""
        for column in self._free(_SERIES):
            texts, codes = column.distinct
            is_in_blocks = 2 < len(texts) == 1 + np.count_nonzero(np.diff(codes))
            if is_in_blocks or plain_name(column.name).endswith("id"):
                return self._claim([column.name], "its name")
        return []

    def _is_clock(self, column: Column) -> bool:
        name, kind = plain_name(column.name), self.kinds[column.name]
        if kind != NUMBER:
            return kind == TIME
        values = self._table.numbers(column)
        if len(values := values[np.isfinite(values)]) < 3:
            return False
        rises = np.diff(values)
        if (
            re.fullmatch(_SURELY_A_TIME, name)
            or max(np.mean(rises == 1), np.mean(rises == -1)) > 0.995
        ):
            return True
        if self.is_step(column.name) and not np.any(values % 1):
            if self.episodes:  # In whatever order, no episode has a step twice.
                codes = self._table.require(self.episodes[0], "").distinct[1]
                if len(np.unique(codes + 1j * self._table.numbers(column))) > 0.99 * len(codes):
                    return True
            if max(np.mean(rises == 1), np.mean(rises == -1)) >= 0.45 or (
                name != "t" and _repeats(rises)
            ):
                return True
        advances = max(np.mean(rises > 0), np.mean(rises < 0)) > 0.995
        return bool(advances and re.fullmatch(f"{_MAYBE_A_TIME}|{names.STEP}", name))

    def _successors(self) -> dict[str, str]:
        """They are never observed: at the time of the decision, nobody knew them."""
        free, found = {plain_name(each.name): each.name for each in self._free()}, {}
        for name in self.observed or free.values():
            stem, index = re.fullmatch(r"(.*?)([\W_]*\d*\W*)", name).groups()  # type: ignore[union-attr]
            forms = [each.format(name) for each in NEXT_FORMS]
            forms += [each.format(stem) + index for each in NEXT_FORMS]
            if following := next((free[k] for k in map(plain_name, forms) if k in free), None):
                found[name] = following
        self._claim(list(found.values()), "its name")
        return found

    def _others(self) -> list[str]:
        for column in self._free():
            if self.kinds[column.name] == TEXT and column.text(0).startswith("["):
                raise UserError(self._table.fault(column, 0, _LIST))
            if re.fullmatch(_OUTCOME, plain_name(column.name)):
                self.ignored[column.name] = "by its name, it comes after the decision"
            elif column.is_in(NO_VALUE if self.kinds[column.name] == NUMBER else [""]).mean() > 0.5:
                self.ignored[column.name] = "mostly empty"
            elif self.is_wordy(column.name):
                self.ignored[column.name] = f"over {MOST_CATEGORIES} different texts"
            elif _cycles(column) and not re.search(_PERIODS, plain_name(column.name)):
                raise UserError(
                    f"{self.path}: '{column.name}' takes its values in turn, so the rows may be of "
                    f'several units. If so, name it as "stream" in {FORMAT_FLAG}. If not, name it '
                    "among --observation_columns."
                )
        found = self._matching(".*")
        return [name for name in found if name not in self.ignored]

    def _check_outcomes(self, config: OfflineConfig) -> None:
        has = f"{self._table.path} has {listed(list(self.kinds))}."
        if not self.actions:
            raise UserError(f"Name what the policy is to set, with --action_columns. {has}")
        if len(self.rewards) != 1 and not config.reward_function:
            raise UserError(
                f"Name one --reward_column to maximise, or give a --reward_function. {has}"
            )
        for name in (each for each in self.rewards if self.kinds[each] != NUMBER):
            raise UserError(f"The reward '{name}' holds no numbers. Give a --reward_function.")

    def _check_inputs(self) -> None:
        if not self.observed:
            raise UserError(f"{self._table.path} has no column left for the policy to observe.")
        for name in (*self.observed, *self.actions):
            if self.kinds[name] == TIME or self.is_wordy(name):
                what = "times" if self.kinds[name] == TIME else f"over {MOST_CATEGORIES} texts"
                raise UserError(
                    f"The column '{name}' holds {what}, which a policy can neither see nor set. "
                    "Leave it out, or derive a number or a category from it."
                )
        for name in (each for each in self.clocks if self.kinds[each] not in (NUMBER, TIME)):
            raise UserError(
                f"The column '{name}' holds neither numbers nor dates, so it is no time."
            )


def _cycles(column: Column) -> bool:
    texts, codes = column.distinct
    if not 1 < len(texts) <= min(MOST_CATEGORIES, len(codes) / 10):
        return False
    return bool(np.mean(np.diff(codes) % len(texts) == 1) > 0.95)


def _repeats(rises: np.ndarray) -> bool:
    """Whether each count comes a few times and then the next, as in interleaved episodes."""
    return bool(np.isin(rises, (0, 1)).mean() > 0.95 and np.mean(rises == 1) > 0.1)
