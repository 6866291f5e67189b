"""Reads dates and times of day as seconds, however they are spelled."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.worlds.tables.table import Column

DAY = 86_400
TIME_OF_DAY = "hms"
Times = dict[str, np.ndarray]
"""Seconds [rows], NaN where a cell is no time, for each order of the fields that fits best."""

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_FIELD = r"\d{1,4}|[a-z]{3,9}"
_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:(?P<a>{_FIELD})[-/., ]+(?P<b>{_FIELD})(?:st|nd|rd|th)?[-/., ]+(?P<c>\d{{1,4}})\.?)?"
    r"(?:[t, ]*(?P<h>\d{1,3}):(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))? ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?[a-z]{0,4}(?:(?P<sign>[-+])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)?$"
)


def read_times(column: Column) -> Times:
    """Empty if no cell is a time. 01/02/2024 alone leaves the order open."""
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            stamps = column.cells.cast(pa.timestamp("ns", zone)).cast(pa.int64())
            return {"ymd": np.asarray(stamps) // 1000 / 1e6}
    found = pc.extract_regex(pc.utf8_lower(column.cells), _PATTERN)
    text = {k.name: v.fill_null("") for k, v in zip(found.type, found.flatten(), strict=True)}
    a, b, c, hour, minute, second, zone_hour, zone_minute = (
        _numbers(text[name]) for name in ("a", "b", "c", "h", "m", "s", "zh", "zm")
    )

    def has(name: str, value: str) -> np.ndarray:
        return np.asarray(pc.equal(text[name], value))

    hour = np.where(has("half", ""), hour, hour % 12 + 12 * has("half", "p"))
    offset = np.nan_to_num(3600 * zone_hour) + np.nan_to_num(60 * zone_minute)
    clock = 3600 * hour + 60 * minute + np.nan_to_num(second)
    clock += np.where(has("sign", "-"), offset, -offset)
    readings = {TIME_OF_DAY: np.where(has("a", ""), clock, np.nan)}
    for order, fields in {"ymd": (a, b, c), "dmy": (c, b, a), "mdy": (c, a, b)}.items():
        readings[order] = DAY * _days(*fields) + np.nan_to_num(clock)
        for place, name in enumerate("ab"):  # Only a month has a name.
            if order[place] != "m":
                readings[order][np.asarray(pc.ascii_is_alpha(text[name]))] = np.nan
    counts = {order: np.isfinite(each).sum() for order, each in readings.items()}
    return {k: v for k, v in readings.items() if 0 < counts[k] == max(counts.values())}


def likeliest(times: Times) -> np.ndarray:
    """The reading that jumps least: a day taken for a month moves thirty times as far."""
    return min(times.values(), key=lambda each: np.nansum(np.abs(np.diff(each))))


def _numbers(texts: pa.Array) -> np.ndarray:
    """[rows]: each number, or that of the month's name, or NaN."""
    encoded = texts.dictionary_encode()

    def number(text: str) -> float:
        if text[:1].isdigit():
            return float(text.replace(",", "."))
        return 1 + _MONTHS.index(text[:3]) if text[:3] in _MONTHS else np.nan

    return np.array([*map(number, encoded.dictionary.to_pylist())])[np.asarray(encoded.indices)]


def _days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Since 1970. NaN where there is no such date."""
    year = np.where(year < 100, year + 2000, year)
    is_date = (year > 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    months = np.where(is_date, 12 * (year - 1970) + month - 1, 0).astype(int)
    first = months.astype("datetime64[M]").astype("datetime64[D]").astype(int)
    return np.where(is_date, first + day - 1, np.nan)
